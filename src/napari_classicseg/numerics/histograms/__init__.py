"""Histograms, and the thresholds and intensity scales that are derived from them."""
