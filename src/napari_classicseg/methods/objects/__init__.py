"""Finding separate objects, such as nuclei."""
