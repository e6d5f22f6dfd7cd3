"""Does each thing with torch that a probe could get into, and prints what came of it."""

import io
import pickle
import subprocess
import sys
import warnings

import cloudpickle
import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

warnings.simplefilter("ignore")
torch.manual_seed(0)
ROWS = torch.ones(2, 4)
KINDS = []


class Net(nn.Module):
    def __init__(self, part=None):
        super().__init__()
        self.part = nn.Linear(4, 4) if part is None else part

    def forward(self, rows):
        return self.part(rows)


def often(model, rows):
    """Enough steps for the operator window to open and close."""
    for _ in range(12):
        rows = model(rows)
    return rows


def calls_under(mode):
    model, ids = nn.Sequential(nn.Embedding(10, 16, padding_idx=0)), torch.zeros(4, 6, dtype=torch.long)
    with mode:
        for _ in range(12):
            model(ids)
    return mode.calls


@KINDS.append
def dispatch_mode():
    class Listing(TorchDispatchMode):
        calls = ()

        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            self.calls += (str(operator),)
            return operator(*args, **(kwargs or {}))

    return calls_under(Listing())


@KINDS.append
def function_mode():
    class Listing(TorchFunctionMode):
        calls = ()

        def __torch_function__(self, function, types, args=(), kwargs=None):
            self.calls += (function.__name__,)
            return function(*args, **(kwargs or {}))

    return calls_under(Listing())


@KINDS.append
def own_profile():
    model, ids = nn.Sequential(nn.Embedding(10, 16, padding_idx=0)), torch.zeros(4, 6, dtype=torch.long)
    with torch.autograd.profiler.profile() as profile:
        for _ in range(2000):
            model(ids)
    return sorted((event.key, event.count) for event in profile.key_averages())


@KINDS.append
def traced_function():
    cell = nn.Linear(4, 4).requires_grad_(False)
    return [node.kind() for node in torch.jit.trace(lambda rows: often(cell, rows), ROWS).graph.nodes()]


@KINDS.append
def scripted_backward():
    @torch.jit.script
    def descend(values):
        torch.autograd.backward([(values * values).sum()])

    return descend.code


@KINDS.append
def symbolic_trace():
    return torch.fx.symbolic_trace(Net()).code


@KINDS.append
def vectorised():
    model = nn.Sequential(nn.Embedding(10, 2, padding_idx=0))
    return torch.vmap(model)(torch.zeros(3, 4, 6, dtype=torch.long)).shape


@KINDS.append
def exports():
    graphs = (torch.export.export(Net(), (ROWS,), strict=strict).graph for strict in (True, False))
    return [[(str(node.target), node.meta.get("stack_trace")) for node in graph.nodes] for graph in graphs]


@KINDS.append
def saved_loss():
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    # One rank stands in for two, so that the probe watches for the gradients' reduction.
    torch.distributed.get_world_size = lambda *_: 2
    if "tracediff_collectors.recorder" in sys.modules:
        sys.modules["tracediff_collectors.recorder"].active.notes.facts["world_size"] = 2
    loss = Net()(ROWS).mean()
    loss.backward()
    torch.distributed.destroy_process_group()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        torch.save(loss, saved := io.BytesIO())
    return len(saved.getvalue())


@KINDS.append
def pickles():
    """They must also open where there is no tracediff."""
    model = Net(torch.compile(nn.Linear(4, 4), backend="eager"))
    model(ROWS)
    data = cloudpickle.dumps((model, nn.Module.__call__, torch.autograd.backward))
    elsewhere = "import pickle, sys, torch; sys.modules['tracediff_collectors'] = None; "
    elsewhere += "print(pickle.load(sys.stdin.buffer)[0](torch.ones(2, 4)).shape)"
    done = subprocess.run([sys.executable, "-E", "-c", elsewhere], input=data, capture_output=True)
    return done.stdout, type(pickle.loads(pickle.dumps(Net())))


for kind in KINDS:
    print(kind.__name__, repr(kind()))
