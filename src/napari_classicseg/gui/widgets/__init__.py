"""The Qt widgets from which the docks are composed."""
