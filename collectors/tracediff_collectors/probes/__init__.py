"""Probes on the job's libraries. Each is attached after the job has imported its library."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tracediff_collectors.recorder import Recorder


def attach(recorder: Recorder) -> None:
    """Attach all of them."""
    from tracediff_collectors.probes import interpreter, loaders, mxnet, pytorch

    for probe in (interpreter, loaders, mxnet, pytorch):
        probe.attach(recorder)
    if recorder.options.overrides:
        from tracediff_collectors.probes import overrides

        overrides.attach(recorder)
