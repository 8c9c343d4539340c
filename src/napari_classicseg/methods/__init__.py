"""The segmentation methods: one subpackage for each family, and one module for each method."""
