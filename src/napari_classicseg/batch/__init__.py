"""Batch processing: run a recipe on many files and write labels, tables and a report."""
