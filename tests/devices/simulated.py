"""A stand-in for a GPU, installed in a test's job in place of `torch.cuda` or `torch.mps`.

Work is launched at once and done later, in order, from a bounded queue for which the host really waits. It keeps the
rules that the collectors could break, and lists each breach in `breaches`. Streams, events and graphs are torch's own
classes, with only their native methods replaced. It shows that the logic is right, and not that hardware agrees:
benchmarks/gpu/check.py does that.
"""

import _thread
import atexit
import collections
import ctypes
import functools
import json
import operator
import os
import queue
import threading
import time
import types

import torch
from torch import nn

from tracediff_collectors import options
from tracediff_collectors.turns.board import PAUSED, open_board

QUEUE_SECONDS = 0.3
RELAXED = 2
breaches = []
thread = threading.local()
state = {"done": 0.0, "graph": None, "index": 0, "kind": "cuda", "pid": os.getpid(), "paused_ns": 0}
recording = options.inherited()
board = open_board(recording.turns) if recording and recording.turns else None


def launch(seconds):
    if getattr(thread, "capture_mode", 0):
        breaches.append("the job's thread was left in another capture mode")
    if state["graph"] is not None:
        state["graph"].append(seconds)
        return
    if board and (pause_ns := board[PAUSED] - state["paused_ns"]):
        state["paused_ns"] += pause_ns
        assert state["done"] <= time.perf_counter() - pause_ns / 1e9, "the device worked in the other job's turn"
    began = time.perf_counter()
    while time.perf_counter() - began < 5e-6:
        pass
    wait_until(state["done"] - QUEUE_SECONDS)
    state["done"] = max(state["done"], time.perf_counter()) + seconds


def wait_until(moment):
    time.sleep(max(0.0, moment - time.perf_counter() - 2e-4))
    while time.perf_counter() < moment:
        pass


def use(index=None, what=None):
    if (index or 0) != state["index"]:
        breaches.append("a context was opened on another device")
    if what and state["graph"] is not None:
        breaches.append(f"{what} during a capture")


def synchronize(device=None):
    use(device, "synchronize")
    wait_until(state["done"])


def read(value):
    """As `.item()`. The wait is one native call, as it is on a real device."""
    time.sleep(max(0.0, state["done"] - time.perf_counter()))
    return value.item()


def ask(what):
    """Any other thread may be capturing a graph, through a library that tracediff does not know."""
    use(state["index"], what)
    if getattr(thread, "capture_mode", 0) != RELAXED:
        breaches.append(f"{what} outside relaxed capture mode")


def exchange_capture_mode(reference):
    cell = reference._obj
    cell.value, thread.capture_mode = getattr(thread, "capture_mode", 0), cell.value


def is_capturing():
    """It is about the calling thread's current stream, which on a new thread is not the job's."""
    if threading.current_thread() is not threading.main_thread() and not hasattr(thread, "stream"):
        breaches.append("the capture check asked about another stream")
    return state["graph"] is not None


class Stream(torch.Stream):
    """A build for CUDA derives `torch.cuda.Stream` from this class too, and so compares streams as it does."""

    def query(self):
        ask("a stream's query")
        return time.perf_counter() >= state["done"]


class _EventBase:
    """The native methods under `torch.cuda.Event`, which refuse what the driver refuses."""

    def __new__(cls, enable_timing, **flags):
        event = object.__new__(cls)
        event.timed, event.moment = enable_timing, None
        return event

    def __init__(self, *args, **kwargs):
        pass

    def record(self, stream):
        use(state["index"], "an event's record")
        self.moment = max(state["done"], time.perf_counter())

    def query(self):
        ask("an event's query")
        return time.perf_counter() >= (self.moment or 0)

    def synchronize(self):
        ask("a wait for an event")
        wait_until(self.moment or 0)

    def elapsed_time(self, end):
        if not all(event.timed and event.moment and event.moment <= time.perf_counter() for event in (self, end)):
            raise RuntimeError("Both events must be timed, recorded and completed.")
        return 1e3 * (end.moment - self.moment)

    def __del__(self):
        if os.getpid() != state["pid"]:
            os.abort()


class Weight(nn.Parameter):
    @property
    def device(self):
        return torch.device(state["kind"], state["index"])


class _Kernel(torch.autograd.Function):
    @staticmethod
    def forward(context, rows, seconds):
        launch(seconds)
        context.seconds = seconds
        return rows.clone()

    @staticmethod
    def backward(context, gradient):
        launch(2 * context.seconds)
        return gradient, None


class Model(nn.Module):
    """Its forward pass takes the device `seconds`, and its backward pass twice that."""

    def __init__(self, seconds):
        super().__init__()
        self.weight, self.seconds = Weight(torch.ones(1)), seconds

    def forward(self, rows):
        return _Kernel.apply(rows * self.weight, self.seconds * rows.shape[1])


class Optimizer(torch.optim.Optimizer):
    def __init__(self, model, seconds):
        super().__init__(model.parameters(), {})
        self.seconds = seconds

    def step(self, closure=None):
        if closure:
            closure()
        launch(self.seconds)
        torch.ones(1).lerp_(torch.ones(1), 0.5)


def new_graph(kind):
    """A `torch.cuda.CUDAGraph` or a `torch.accelerator.Graph`. The two have no base in common."""

    def begin(graph, *args, **kwargs):
        state["graph"] = graph.launches = []

    def end(graph):
        state["graph"] = None

    base = kind.__mro__[1]
    base.__init__ = lambda *args, **kwargs: None
    base.capture_begin, base.capture_end, base.replay = begin, end, lambda graph: launch(sum(graph.launches))
    base.instantiate = base.capture_end_pre = base.capture_end_post = end
    if kind is torch.cuda.CUDAGraph:
        base.__new__ = lambda kind, *args: object.__new__(kind)
    graph = kind.__new__(kind)  # pybind11 would refuse to call a class whose native `__init__` is gone.
    graph.__init__()
    return graph


def install(kind="cuda", index=0):
    """The job's current device stays 0, as in a rank that never sets it."""
    state.update(kind=kind, index=index)
    atexit.register(lambda: print("BREACHES", json.dumps(sorted(set(breaches)))))
    if kind != "cuda":
        if kind == "mps":
            torch.mps.synchronize, torch.mps.current_allocated_memory = synchronize, lambda: 1024
        return
    for name in ("__new__", "__init__", "record", "query", "synchronize", "elapsed_time", "__del__"):
        setattr(torch.cuda.Event.__mro__[1], name, vars(_EventBase)[name])
    load, driver = ctypes.PyDLL, types.SimpleNamespace(cuThreadExchangeStreamCaptureMode=exchange_capture_mode)
    ctypes.PyDLL = lambda name, *args: driver if "cuda" in str(name) else load(name, *args)
    vars(torch.cuda).update(
        is_initialized=lambda: True,
        current_device=lambda: 0,
        device_count=lambda: 2,
        current_stream=lambda device=None: use(device) or Stream("cpu"),
        set_stream=lambda chosen: setattr(thread, "stream", chosen),
        get_device_name=lambda device=None: use(device) or "Simulated GPU",
        is_current_stream_capturing=is_capturing,
        synchronize=synchronize,
    )
    torch._C._cuda_hasPrimaryContext = lambda device: device == index
    initialise = torch.autograd.profiler.profile.__init__

    @functools.wraps(initialise)
    def init(profiler, *args, use_device=None, **kwargs):
        if use_device:
            breaches.append("a profiler was attached to the device, and later launches are slower")
        initialise(profiler, *args, **kwargs)

    torch.autograd.profiler.profile.__init__ = init


def run_backward_on_a_native_thread():
    """As autograd does for a device. Python did not start that thread, and the caller waits for it in native code."""
    engine, asked, answered = torch.autograd.Variable._execution_engine, queue.SimpleQueue(), queue.SimpleQueue()
    _thread.start_new_thread(collections.deque, (map(answered.put, map(operator.call, iter(asked.get, None))), 0))

    def wait_natively(*args, **kwargs):
        asked.put(functools.partial(engine.run_backward, *args, **kwargs))
        return answered.get()

    # Only the collectors' own frames are left out of stacks, so this passes for one of them.
    hidden = types.FunctionType(
        wait_natively.__code__,
        {"__name__": "tracediff_collectors", "functools": functools},
        closure=wait_natively.__closure__,
    )
    torch.autograd.Variable._execution_engine = types.SimpleNamespace(run_backward=hidden)
