"""The error that users are meant to read."""


class SpikewiseError(ValueError):
    """Bad input or settings. The message names the file, the cause and the remedy."""
