"""Discovery of the input files of a batch."""
