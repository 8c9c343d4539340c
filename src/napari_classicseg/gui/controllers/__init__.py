"""Controllers that connect the widgets and layers of a dock to its workspace."""
