"""Methods that group pixels by their features."""
