"""Methods that compare each pixel with a threshold."""
