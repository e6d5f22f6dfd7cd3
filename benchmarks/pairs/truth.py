"""The scripts' own timing, which tracediff's answers are held against."""

import json
import time


class Clock:
    """`with Clock(steps, samples) as clock:` times a loop, and prints one line about it."""

    def __init__(self, steps, samples):
        self.figures = {"steps": steps, "samples": samples, "planted_seconds": 0.0}

    def plant(self, function, *args):
        """Call `function`, and count its time as the cost that was added on purpose."""
        began = time.perf_counter()
        result = function(*args)
        self.figures["planted_seconds"] += time.perf_counter() - began
        return result

    def __enter__(self):
        self._began = time.perf_counter()
        return self

    def __exit__(self, *_):
        print("\nTRUTH " + json.dumps({**self.figures, "loop_seconds": time.perf_counter() - self._began}), flush=True)
