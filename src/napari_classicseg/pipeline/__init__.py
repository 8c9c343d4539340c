"""Recipes, their execution on the frames of a scan, and the tables of their results."""
