"""Probes on MXNet, for Gluon and for hand-written NDArray code."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tracediff_collectors.probes import calls

if TYPE_CHECKING:
    from tracediff_collectors.patching import Function
    from tracediff_collectors.probes.job import Job


def attach(job: Job) -> None:
    """Probe MXNet once it is imported."""

    def recording(original: Function) -> Function:
        def record(*args: Any, **kwargs: Any) -> Any:
            # Hand-written code calls no block, so `autograd.record()` is the only sign of a forward pass.
            loop = job.threads.loop
            if not loop.busy and not loop.model_type:
                job.notes.attempt("Step detection", loop.call_model, original, (), {})
            return original(*args, **kwargs)

        return record

    def on_mxnet(mxnet: Any) -> None:
        wrap = job.patches.wrap
        wrap(mxnet.gluon.Block, "__call__", calls.forward_probe(job, records=mxnet.autograd.is_recording))
        wrap(mxnet.autograd, "record", recording)
        wrap(mxnet.autograd, "backward", calls.backward_probe(job))
        wrap(mxnet.nd.NDArray, "backward", calls.backward_probe(job))
        wrap(mxnet.nd, "waitall", calls.drain_probe(job))

    job.patches.after_import("mxnet", on_mxnet)
