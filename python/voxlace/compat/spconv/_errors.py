"""The error for a misused layer or tensor."""


class UsageError(ValueError, AssertionError):
    """spconv asserts some conditions and raises ValueError for others; callers catch either."""
