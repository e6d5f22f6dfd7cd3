"""Probes on MXNet, for Gluon and for hand-written NDArray code."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tracediff_collectors.probes import calls

if TYPE_CHECKING:
    from tracediff_collectors.patching import Function
    from tracediff_collectors.recorder import Recorder


def attach(recorder: Recorder) -> None:
    """Probe MXNet once it is imported."""

    def recording(original: Function) -> Function:
        def record(*args: Any, **kwargs: Any) -> Any:
            # Hand-written code calls no block, so `autograd.record()` is the only sign of a forward pass.
            if not recorder.busy and not recorder.inspection.root_type:
                calls.begin_forward(recorder, original, (), {})
            return original(*args, **kwargs)

        return record

    def on_mxnet(mxnet: Any) -> None:
        wrap = recorder.patches.wrap
        wrap(mxnet.gluon.Block, "__call__", calls.forward_probe(recorder))
        wrap(mxnet.autograd, "record", recording)
        wrap(mxnet.autograd, "backward", calls.backward_probe(recorder))
        wrap(mxnet.nd.NDArray, "backward", calls.backward_probe(recorder))
        wrap(mxnet.nd, "waitall", calls.drain_probe(recorder))

    recorder.patches.after_import("mxnet", on_mxnet)
