"""Shared test data generators and drivers."""
