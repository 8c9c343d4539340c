"""Filters, color spaces and resampling."""
