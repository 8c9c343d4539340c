"""Pixel features, k-means, mixtures and the Potts prior."""
