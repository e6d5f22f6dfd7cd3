"""Probes on process pools, whose workers hold the reason for the job's wait."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any

from tracediff_collectors import faults

if TYPE_CHECKING:
    from tracediff_collectors.patching import Function
    from tracediff_collectors.probes.job import Job

WORKER_FUNCTIONS = {
    "multiprocessing.pool": "worker",
    "multiprocess.pool": "worker",
    "concurrent.futures.process": "_process_worker",
    "joblib.externals.loky.process_executor": "_process_worker",
}
"""By module: the function that a worker spends its life in."""


def attach(job: Job) -> None:
    """Probe each kind of pool once it is imported."""

    def make(original: Function) -> Function:
        def probe(*args: Any, **kwargs: Any) -> Any:
            if threading.current_thread() is threading.main_thread():  # A ThreadPool runs the same function.
                job.notes.attempt("Sampling a pool's worker", job.begin_in_pool)
            try:
                return original(*args, **kwargs)
            except BaseException as error:
                faults.step_out(error)
                raise

        return probe

    def on_import(module: Any) -> None:
        job.patches.wrap(module, WORKER_FUNCTIONS[module.__name__], make)

    for name in WORKER_FUNCTIONS:
        job.patches.after_import(name, on_import)
