"""Probes on the job's libraries. Each is attached after the job has imported its library, and reports to a `Job`."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tracediff_collectors.probes.job import Job


def attach(job: Job) -> None:
    """Attach all of them."""
    from tracediff_collectors.probes import (
        accelerators,
        arguments,
        jax,
        keras,
        loaders,
        mxnet,
        onnxruntime,
        pools,
        pytorch,
        tensorflow,
        transformers,
    )

    frameworks = (jax, keras, loaders, mxnet, onnxruntime, pools, pytorch, tensorflow, transformers)
    for library in (accelerators, arguments, *frameworks):
        library.attach(job)
