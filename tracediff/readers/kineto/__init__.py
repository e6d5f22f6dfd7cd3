"""torch.profiler's traces, which Kineto writes."""

from tracediff.readers.kineto.reader import Trace, analyse, read, recognises

__all__ = ["Trace", "analyse", "read", "recognises"]
