"""Algorithms that several methods share. Arrays here have the axes (z, y, x)."""
