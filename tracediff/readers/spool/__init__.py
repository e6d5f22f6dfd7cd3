"""The folder that the collectors write to while a job runs."""

from tracediff.readers.spool.location import is_overtaken, left_behind, left_for
from tracediff.readers.spool.merge import Launch, NoPythonError, merge, read

__all__ = ["Launch", "NoPythonError", "is_overtaken", "left_behind", "left_for", "merge", "read"]
