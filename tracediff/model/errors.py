"""The one error that users see."""


class TracediffError(Exception):
    """Bad input or usage. The message says what failed, in which file, and what to do."""
