"""The docks of the Plugins menu."""
