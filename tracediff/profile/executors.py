"""Reducing many files: here, in local processes, or on a Dask cluster."""

import contextlib
import multiprocessing
import os
import signal
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, ProcessPoolExecutor
from typing import TypeVar

from tracediff.model.errors import TracediffError

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_WORTH_PROCESSES = 4
_MOST_PROCESSES = 8
_CONNECT_SECONDS = 10


def map_in_order(
    function: Callable[[_Item], _Result], items: Sequence[_Item], scheduler: str | None
) -> Iterator[_Result]:
    """Like `map`. Only a few results wait at a time, so memory does not grow with the number of items."""
    if scheduler is None and len(items) < _WORTH_PROCESSES:
        yield from map(function, items)
        return
    with _cluster(scheduler) if scheduler else _processes() as (executor, width):
        waiting: deque[Future[_Result]] = deque()
        try:
            for item in items:
                waiting.append(executor.submit(function, item))
                if len(waiting) > 2 * width:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
        except BrokenExecutor as error:
            raise TracediffError("A process that was reading the files died, perhaps for lack of memory.") from error
        finally:
            for future in waiting:
                future.cancel()


@contextlib.contextmanager
def _processes() -> Iterator[tuple[Executor, int]]:
    width = min(_MOST_PROCESSES, len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1)
    # Other start methods run the caller's script again, which one without a __main__ guard does not survive.
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else None)
    # Ctrl-C is for this process to act on.
    with ProcessPoolExecutor(width, context, signal.signal, (signal.SIGINT, signal.SIG_IGN)) as executor:
        yield executor, width


@contextlib.contextmanager
def _cluster(address: str) -> Iterator[tuple[Executor, int]]:
    try:
        from distributed import Client, KilledWorker
    except ImportError as error:
        raise TracediffError("--scheduler needs Dask. Install tracediff with its `dask` extra.") from error
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise TracediffError(f"Cannot reach a Dask scheduler at {address}: {error}") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=6 * _CONNECT_SECONDS)
        except TimeoutError as error:
            raise TracediffError(f"The Dask scheduler at {address} has no workers.") from error
        try:
            client.run(exec, "import tracediff.profile.sides", {})
        except ImportError as error:
            raise TracediffError(f"A Dask worker at {address} lacks tracediff. Install it there. ({error})") from error
        try:
            yield client.get_executor(pure=False), sum(client.nthreads().values())
        except (KilledWorker, CancelledError, OSError) as error:
            raise TracediffError(f"The Dask cluster at {address} failed while reading the files: {error}") from error
