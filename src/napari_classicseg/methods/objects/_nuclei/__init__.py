"""The stages of nucleus detection."""
