"""The probe on ONNX Runtime, where each run of a session is a forward pass."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tracediff_collectors import faults
from tracediff_collectors.probes import calls

if TYPE_CHECKING:
    from tracediff_collectors.patching import Function
    from tracediff_collectors.probes.job import Job

_OPTIONS = "intra_op_num_threads inter_op_num_threads graph_optimization_level execution_mode enable_profiling"


def attach(job: Job) -> None:
    """Probe ONNX Runtime once it is imported."""

    def described(original: Function) -> Function:
        def create(session: Any, /, *args: Any, **kwargs: Any) -> None:
            try:
                original(session, *args, **kwargs)
            except BaseException as error:
                faults.step_out(error)
                raise
            job.notes.settings.update(job.notes.attempt("Reading a session's settings", _settings, session) or {})

        return create

    def on_runtime(runtime: Any) -> None:
        for name in ("run", "run_with_iobinding", "run_with_ort_values"):
            job.patches.wrap(runtime.InferenceSession, name, calls.forward_probe(job, records=bool))
        job.patches.wrap(runtime.InferenceSession, "__init__", described)

    job.patches.after_import("onnxruntime", on_runtime)


def _settings(session: Any) -> dict[str, Any]:
    options = session.get_session_options()
    found = {name: getattr(options, name) for name in _OPTIONS.split()}
    found["providers"] = ", ".join(session.get_providers())
    return {f"onnxruntime.{name}": getattr(value, "name", value) for name, value in found.items()}
