"""Tables of measurements and scores against a reference."""
