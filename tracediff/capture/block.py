"""Recording a block of code in the running process."""

import contextlib
import os
import sys
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path

from tracediff.capture.recording import Recording
from tracediff.model.errors import TracediffError
from tracediff_collectors import recorder
from tracediff_collectors.options import Options


@contextlib.contextmanager
def record_block(path: Path, *, operators: bool = True) -> Iterator[None]:
    """Once the block has begun, nothing that goes wrong here is raised into it."""
    if recorder.active is not None:
        raise TracediffError(f"Cannot record {path}: this process is already being captured.")
    path = path.absolute()
    recording = Recording(path, _command(), Options("", operators=operators))
    failed = True
    try:
        # Workers that are spawned, and not forked, start the collectors from the environment.
        with _variables(recording.variables(os.environ)):
            running = recorder.Recorder(recording.options)
            try:
                running.begin()
                yield
                failed = False
            finally:
                running.finish()
    finally:
        recording.end(None, interrupted=failed)
        try:
            recording.save(path)
        except TracediffError as error:
            warnings.warn(str(error), RuntimeWarning, stacklevel=3)


def _command() -> list[str]:
    """What would run this again. A notebook kernel's command line would not."""
    in_kernel = "ipykernel.kernelapp" in sys.modules and sys.modules["ipykernel.kernelapp"].IPKernelApp.initialized()
    return [] if in_kernel else [Path(sys.executable).name, *sys.orig_argv[1:]]


@contextlib.contextmanager
def _variables(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
