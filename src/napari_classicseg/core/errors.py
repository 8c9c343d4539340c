"""The exception for invalid input, which is the only one that users are meant to see."""


class InputError(ValueError):
    """The input cannot be used. The message gives the value, the rule and the remedy."""
