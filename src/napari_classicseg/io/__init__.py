"""Image readers and writers that preserve axes, spacing and units."""
