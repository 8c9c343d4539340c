"""Recipes: named steps, their stored form, and running them."""
