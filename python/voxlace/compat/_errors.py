"""The error for a misused layer or tensor."""


class UsageError(ValueError, AssertionError):
    """The originals assert some conditions and raise ValueError for others: this is both."""
