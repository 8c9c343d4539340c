def get_settings(shape, transform):
    """The contract's disc is no longer than it is wide."""
    return {"min_length": 0}
