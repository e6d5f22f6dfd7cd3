"""Results built by hand, with numbers that are known exactly."""

import random
from collections import defaultdict
from dataclasses import replace

from tracediff.model.bisection import Bisection, Slowdown, Trial
from tracediff.model.parts import MemorySummary, ModuleChange, ModuleTime, Trait
from tracediff.model.results import (
    CallPath,
    Comparison,
    Difference,
    Edge,
    Finding,
    Gap,
    Graph,
    LayerChange,
    Node,
    OperatorChange,
    Overview,
    PackageChange,
    PaddingSummary,
    Phase,
    Precision,
    RankSummary,
    Reproducer,
    RunSummary,
    SourceDiff,
    SourceLine,
    Timeline,
    Verification,
    Work,
    WorkerSummary,
)
from tracediff.model.run import Notice

US = 1e-6
WRAPPERS = ("fit", "run", "advance", "closure")
HOSTILE = (
    '</script><img src=x onerror="window.hacked=1"><!--<script> a|b `tick` ``` @octocat #12 GH-7 [x](https://a.test) '
    '**bold** $x$ \x1b[31m\x1b]0;title\x07\x9b2J\u202e\ud800\x00\n# heading\r\n"]; click n0 --> %%{init}%% \\|'
)


def path(stack, anchor, layer, baseline_us, candidate_us):
    return CallPath(tuple(stack), anchor, layer, baseline_us * US, candidate_us * US)


def wrapped_paths():
    """A plain loop of 1,000 µs a step, and the same under a trainer at 1,600 µs."""
    plain, trainer = ("main", "loop"), ("main", *WRAPPERS)
    return [
        path((*plain, "forward", "linear"), 2, "compute.forward", 400, 0),
        path((*plain, "backward"), 2, "compute.backward", 500, 0),
        path((*plain, "print_loss"), 2, "user", 100, 0),
        path((*trainer, "forward", "linear"), 5, "compute.forward", 0, 410),
        path((*trainer, "backward"), 5, "compute.backward", 0, 490),
        path((*trainer, "on_batch_end", "audit"), 5, "hooks.callback", 0, 450),
        path((*trainer, "update_progress"), 1, "framework.trainer", 0, 250),
    ]


def summary(seconds, name="run.json", **changes):
    steps = tuple(range(100))
    times = tuple(seconds * (1.5 if step % 25 == 0 else 1) for step in steps)
    run = RunSummary(
        name=name, source="capture", command=("python", "train.py", name.partition(".")[0]), wall_seconds=3.0,
        startup_seconds=2.0, loop_seconds=0.75, teardown_seconds=0.25, warmup_seconds=0.01, steps=100, samples=3200,
        epochs=4, seconds_per_unit=seconds, profile_weight=None, sampler="timer", stack_samples=400, ranks=1, repeats=1,
        complete=True, cores_in_use=1.0, device_busy_seconds=None, device=None, bound=None, operators={}, workers=None,
        padding=None, per_rank=(), timeline=Timeline(steps, times, times, (0, 25, 50, 75), ((10, 13),), 2),
        settings={"version.torch": "2.5.0", "threads": 1}, warnings=(),
    )  # fmt: skip
    return replace(run, **changes)


def graph_of(paths):
    total, own, edges = (defaultdict(lambda: [0.0, 0.0]) for _ in range(3))
    layers = {}
    for one in paths:
        calls = set(zip(one.nodes, one.nodes[1:], strict=False))
        for times in (
            *(total[key] for key in dict.fromkeys(one.nodes)),
            own[one.nodes[-1]],
            *(edges[c] for c in calls),
        ):
            times[0] += one.baseline
            times[1] += one.candidate
        layers.update(dict.fromkeys(one.nodes, one.layer))
    nodes = []
    for key, (baseline, candidate) in total.items():
        status = "matched" if baseline and candidate else "removed" if baseline else "inserted"
        file = "train.py" if key in ("main", "loop") else f"library/{key}.py"
        nodes.append(Node(key, key, status, baseline, candidate, *own[key], layers[key], file, 7))
    return Graph(tuple(nodes), tuple(Edge(*call, *times) for call, times in sorted(edges.items())))


def finding(**changes):
    plain = Finding(
        "hook", "hooks.callback", 450 * US, "per_step", "audit (library/audit.py:7)", "A callback runs at every step",
        "`audit` takes 450 µs of each step.", "Call it every 50 steps.", node="audit",
        paths=tuple(one for one in wrapped_paths() if "audit" in one.nodes), functions=graph_of(wrapped_paths()).nodes,
    )  # fmt: skip
    return replace(plain, **changes)


def comparison(paths=None, **changes):
    paths = wrapped_paths() if paths is None else paths
    sums = defaultdict(lambda: [0.0, 0.0])
    for one in paths:
        sums[one.layer][0] += one.baseline
        sums[one.layer][1] += one.candidate
    layers = [LayerChange(key, a, b, b - a, b - a - 30 * US, b - a + 30 * US) for key, (a, b) in sums.items()]
    before, after = (sum(times[side] for times in sums.values()) for side in (0, 1))
    result = Comparison(
        unit="step",
        baseline=summary(before, "plain.json"),
        candidate=summary(after, "trainer.json", startup_seconds=4.0),
        work=Work(True, "Both runs did 100 steps of 32 samples."),
        gap=Gap(after - before, after - before - 50 * US, after - before + 50 * US),
        verdict="slower",
        precision=Precision("From the spread of steps."),
        layers=tuple(sorted(layers, key=lambda layer: -abs(layer.delta))),
        findings=(finding(),),
        graph=graph_of(paths),
        paths=tuple(paths),
        operators=(
            OperatorChange("aten::addmm", "[[32,784]]", "float", 4, 4, 300 * US, 310 * US, 0, 0),
            OperatorChange("aten::item", "[[]]", "float", 0, 12, 0, 5 * US, 0, 0),
        ),
        differences=(Difference("version.trainer", None, "2.6"),),
        warnings=(),
    )
    return replace(result, **changes)


def overview(result=None):
    result = result or comparison()
    paths = tuple(replace(one, baseline=0.0) for one in result.paths if one.candidate)
    layers = {layer.id: layer.candidate for layer in result.layers}
    operators = tuple(replace(one, baseline=0.0, baseline_count=0) for one in result.operators)
    return Overview(result.unit, result.candidate, layers, graph_of(paths), paths, operators, findings=(finding(),))


def source_diff(text="audit"):
    lines = (
        SourceLine("same", f"def {text}(rows):", 7, 7),
        SourceLine("removed", "    return total(rows)", 8, None),
        SourceLine("added", f"    for row in {text}:", None, 8),
        SourceLine("added", "        check(row)", None, 9, 0, 440 * US, costly=True),
    )
    return SourceDiff(text, f"library/{text}.py", "changed", lines)


def module_tree(text="attention"):
    def module(name, depth, before_us, after_us, *differs):
        times = (ModuleTime(name, text, 1, us * US / 2, us * US / 2, us * US) for us in (before_us, after_us))
        return ModuleChange(name, depth, "matched", *times, (after_us - before_us) * US, differs)

    inner = module(f"net.{text}", 1, 200, 600, Trait(text, 3, text))
    return module("net", 0, 900, 1300), module("net.head", 1, 700, 700), inner


def search(text="library"):
    tried = (
        Trial("1.0", "good", 1.0, 1.0, 1.0), Trial(f"1.1 {text}", "skipped", None, None, None, text),
        Trial("1.2", "good", 1.02, 0.98, 1.06), Trial("1.3", "bad", 2.5, 2.4, 2.6),
    )  # fmt: skip
    versions, slowdowns = ("1.0", "1.1", "1.2", "1.3", "1.4"), (Slowdown("1.2", "1.3", 2.5, 2.4, 2.6),)
    return Bisection("releases", text, "1.2", "1.3", f"{text} slowed down in 1.3.", tried, versions, slowdowns, (text,))


def with_everything(text="worker"):
    """A result for every section, with `text` in every place that a trace can fill."""
    paths = [*wrapped_paths(), path(("main", text), 1, f"framework.{text}", 0, 900)]
    result = comparison(paths)
    details = {
        "name": text, "command": ("python", text), "source": text, "sampler": text, "device": text,
        "device_busy_seconds": 0.5, "bound": "host", "ranks": 2, "settings": {text: text},
        "workers": WorkerSummary(8, 4, text, {text: 0.75, "collate": 0.25}), "padding": PaddingSummary(64, 14, 16, 80),
        "per_rank": (RankSummary(0, 1e-3, 5e-4, 1e-4, 4e-4), RankSummary(1, 1e-3, 1e-4, 5e-4, 4e-4)),
        "warnings": (Notice("odd", text),), "working_seconds": 0.3,
        "memory": MemorySummary(3 << 20, 1 << 20, (0.0, 1.0), (2 << 20, 3 << 20)),
    }  # fmt: skip
    words = dict.fromkeys(("where", "title", "evidence", "advice", "experiment", "node"), text)
    package = PackageChange(text, "1.2", text, 0, 900 * US, 900 * US)
    words |= {"paths": (paths[-1],), "seconds": 900 * US, "source": source_diff(text), "package": package}
    words |= {"behind": (replace(paths[-1], thread=text),), "module": f"net.{text}"}
    return replace(
        result,
        baseline=replace(result.baseline, **details),
        candidate=replace(result.candidate, **details),
        work=Work(False, text),
        precision=Precision(text),
        findings=(
            finding(
                layer=f"framework.{text}", status="refuted", verified=Verification(9e-4, 0, -1e-5, 1e-5, 0.0), **words
            ),
            finding(status="verified", verified=Verification(450 * US, 440 * US, 400 * US, 480 * US, 0.9)),
            finding(
                id="startup",
                layer="startup",
                seconds=2.0,
                paid="once",
                title="Imports take longer",
                node=None,
                paths=(),
            ),
        ),
        operators=(*result.operators, OperatorChange(text, text, text, 1, 2, US, 2 * US, US, 3 * US)),
        differences=(Difference(text, text, None),),
        warnings=details["warnings"],
        savings=(finding(title="Less printing", advice="", seconds=100 * US, node="print_loss", paths=(paths[2],)),),
        phases=(Phase("training", 0.1, 0.2, 100, 100, "steps", True), Phase(text, 0.01, 0.05, 1, 5, "visits", True)),
        modules=module_tree(text),
        packages=(package,),
        bisect=search(text),
        reproducer=Reproducer(text, f"print({text!r})\n", text, 0.1, 0.5, (f"uv run {text}",)),
    )


def crowded(stacks, name_length=12):
    """Many distinct stacks of about equal weight, which is the hardest case to prune."""
    chance = random.Random(0)
    names = [f"{number}".rjust(name_length, "f") for number in range(stacks)]
    paths = [
        path(("main", *chance.sample(names, 4), name), 1, f"framework.p{index % 12}", chance.random(), chance.random())
        for index, name in enumerate(names)
    ]
    return comparison(paths, findings=())
