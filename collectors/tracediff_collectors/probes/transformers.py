"""The probe on transformers' `generate`, inside which each forward pass is a step."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tracediff_collectors import faults

if TYPE_CHECKING:
    from tracediff_collectors.patching import Function
    from tracediff_collectors.probes.job import Job


def attach(job: Job) -> None:
    """Probe `generate` once it is imported."""

    def make(original: Function) -> Function:
        def generate(*args: Any, **kwargs: Any) -> Any:
            loop = job.threads.loop
            before = loop.generating
            try:
                loop.generating = True
                return original(*args, **kwargs)
            except BaseException as error:
                faults.step_out(error)
                raise
            finally:
                loop.generating = before

        return generate

    def on_generation(module: Any) -> None:
        if module.GenerationMixin.__module__ == module.__name__:
            job.patches.wrap(module.GenerationMixin, "generate", make)

    for name in ("transformers.generation.utils", "transformers.generation_utils"):
        job.patches.after_import(name, on_generation)
