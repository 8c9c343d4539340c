"""Supervised methods that learn from the user's strokes and outlines."""
