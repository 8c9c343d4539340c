"""Measurement tables of a scan, relations between steps, and per-image summaries."""
