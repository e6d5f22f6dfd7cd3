"""The folder that the collectors write to while a job runs."""

from tracediff.readers.spool.location import left_behind, left_for, overtaken_by
from tracediff.readers.spool.merge import Launch, NoPythonError, merge, read

__all__ = ["Launch", "NoPythonError", "left_behind", "left_for", "merge", "overtaken_by", "read"]
