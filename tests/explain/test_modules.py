"""Which part of the model grew, and what differs in it."""

import dataclasses
import random

import pytest

from scripted import BACKWARD, CALL, FORWARD, MAIN, OPERATORS, PLAIN, blamed, compared, scripted
from tracediff.model.code import Code
from tracediff.model.definitions import definitions, fingerprints
from tracediff.model.run import Module


def part(kind, microseconds, calls=1, operators=4, **traits):
    return kind, microseconds, calls, operators, traits


def model(parts, forward=FORWARD, **facts):
    """A run of a model with these parts, each of which takes as long backward as forward."""
    modules = [Module(("model",), "__main__.Net", calls=3)]
    for name, (kind, microseconds, calls, operators, traits) in parts.items():
        window_ns = 3000 * microseconds
        path = ("model", *name.split("."))
        modules.append(Module(path, f"torch.{kind}", 3 * calls, 3 * calls * operators, window_ns, window_ns, traits))
    total = sum(own[1] for own in parts.values())
    costs = {**PLAIN, (MAIN, *FORWARD): 0, (MAIN, *forward): total, (MAIN, *BACKWARD): total}
    operators = (dataclasses.replace(OPERATORS[0], shapes=f"[[{total},8]]", self_ns=6000 * total),)
    return scripted(costs, modules=tuple(modules), operators=operators, **facts)


def layers(**changed):
    """Two alike, with these parts put in or replaced."""
    inside = {"up": part("Linear", 200, out_features=8), "drop": part("Dropout", 5, p=0.0)}
    inside |= {"down": part("Linear", 200, in_features=8)}
    parts = {"layers": part("ModuleList", 0, calls=0)}
    for index in range(2):
        parts[f"layers.{index}"] = part("Block", 10)
        parts |= {f"layers.{index}.{name}": own for name, own in (inside | changed).items()}
    return parts


def only_finding(before, after, **facts):
    (finding,) = compared(model(before), model(after, **facts)).findings
    return finding


def test_a_change_too_small_to_show_in_the_whole_model_is_plain_in_its_module():
    before, after = model(layers()), model(layers(drop=part("Dropout", 105, p=0.3)))
    (finding,) = compared(before, after).findings
    assert blamed(finding) == [("layers.*.drop", 0.0, 0.3)]
    assert (finding.seconds, finding.where) == (pytest.approx(400e-6), "Net.forward (train.py:1)")


def test_a_saving_in_a_module_is_told_the_way_it_happened():
    (saving,) = compared(model(layers(drop=part("Dropout", 905, p=0.3))), model(layers())).savings
    assert blamed(saving) == [("layers.*.drop", 0.3, 0.0)]


def test_a_trait_is_only_said_of_the_modules_that_have_it():
    def wide(width, up, down):
        shape = {"weight.shape": f"float32[{width}]"}
        return layers(
            up=part("Linear", up, out_features=width, **shape), down=part("Linear", down, in_features=width, **shape)
        )

    finding = only_finding(wide(8, 200, 200), wide(32, 900, 700))
    assert finding.changes == ("module:layers.*.up:out_features", "module:layers.*.down:in_features")
    assert finding.seconds == pytest.approx(4800e-6)


def test_an_inserted_module_is_named_as_a_whole():
    adapted = layers(adapter=part("Adapter", 10), **{"adapter.a": part("Linear", 400), "adapter.b": part("ReLU", 90)})
    assert blamed(only_finding(layers(), adapted)) == [("layers.*.adapter", None, True)]
    (saving,) = compared(model(adapted), model(layers())).savings
    assert blamed(saving) == [("layers.*.adapter", True, None)]


@pytest.mark.parametrize(("peft", "backwards", "advised"), [("1", 0, True), ("1", 200, False), (None, 0, False)])
def test_a_wrapped_layer_is_matched_and_merging_is_advised_only_for_inference_with_peft(peft, backwards, advised):
    wrapped = {
        "q": part("Wrapper", 10),
        "q.base_layer": part("Linear", 300),
        "q.lora_A": part("ModuleDict", 0, calls=0),
        "q.lora_A.default": part("Linear", 600, **{"weight.shape": "float32[2]"}),
    }
    before = model({"q": part("Linear", 300)}, counters={"backwards": backwards})
    result = compared(before, model(wrapped, settings={"version.peft": peft}, counters={"backwards": backwards}))
    (finding,) = result.findings
    assert blamed(finding) == [("q.lora_A.default", None, True)]
    assert [row.name for row in result.modules if row.status == "matched"] == ["model", "q.base_layer"]
    assert ("merge_and_unload" in finding.advice) == advised


def test_larger_inputs_are_put_down_to_the_module_that_was_removed_before_them():
    stem = part("Conv2d", 100, kernel_size=3)
    before = {"0": stem, "1": part("MaxPool2d", 20), "2": part("Linear", 300, input="float32[8, 4]")}
    finding = only_finding(before, {"0": stem, "1": part("Linear", 1200, input="float32[8, 16]")})
    assert (blamed(finding), finding.cause.facts[1].kind) == ([("1", True, None)], "downstream")


@pytest.mark.parametrize("release", ["1", "2"])
def test_more_operators_in_a_module_are_a_cause_within_one_release_of_torch(release):
    before = model(layers(), settings={"version.torch": "1"})
    after = model(layers(up=part("Linear", 900, operators=9, out_features=8)), settings={"version.torch": release})
    changes = [change for finding in compared(before, after).findings for change in blamed(finding)]
    assert (("layers.*.up", 4, 9) in changes) == (release == "1")


@pytest.mark.parametrize("call", ["mean", "sort"])
def test_more_operators_come_with_the_edit_if_the_modules_own_forward_changed(call):
    def run(call, microseconds, operators):
        text = f"class Norm:\n    def forward(x): return {call}(x)"
        code = Code(fingerprints={"train.py": fingerprints(definitions(text))})
        made = model(
            {"norm": part("Norm", microseconds, operators=operators)}, (CALL, "train.py:Norm.forward"), code=code
        )
        frames = (dataclasses.replace(own, line=2, first_line=2) if "Norm" in own.name else own for own in made.frames)
        return dataclasses.replace(made, frames=tuple(frames))

    (finding,) = compared(run("mean", 200, 4), run(call, 900, 9)).findings
    assert (finding.module, finding.source.status == "changed") == ("norm", call == "sort")


def test_a_metric_that_the_model_holds_is_not_charged_again_as_a_module():
    scoring = (MAIN, "@torchmetrics/metric.py:Metric.forward")
    body = model({"body": part("Linear", 400)})
    metric = Module(("model", "auc"), "torchmetrics.AUROC", 3, 90, 9_000_000)
    costs = {**PLAIN, (MAIN, *FORWARD): 900, (MAIN, *BACKWARD): 900, scoring: 3000}
    findings = compared(body, scripted(costs, modules=(*body.modules, metric))).findings
    assert findings[0].id == "metrics" and "module:auc" not in [key for finding in findings for key in finding.changes]


def test_a_module_that_is_called_more_often():
    finding = only_finding({"body": part("Linear", 400)}, {"body": part("Linear", 1200, calls=2)})
    assert blamed(finding) == [("body", 1, 2)]


def test_modules_that_were_only_renamed_and_regrouped_are_matched():
    def linear(width, microseconds):
        return part("Linear", microseconds, **{"weight.shape": f"float32[{width}]"})

    before = model({"0": linear(4, 200), "1": part("ReLU", 50), "2": linear(8, 300)})
    after = {"encoder": part("Sequential", 1), "encoder.0": linear(4, 260), "encoder.1": part("ReLU", 60)}
    result = compared(before, model({**after, "decoder": linear(8, 390)}))
    assert [(row.baseline and row.baseline.name, row.name) for row in result.modules[1:]] == [
        (None, "encoder"),
        ("0", "encoder.0"),
        ("1", "encoder.1"),
        ("2", "decoder"),
    ]
    assert (result.findings, result.modules[0].delta) == ((), pytest.approx(322e-6))


def test_a_module_that_differs_is_not_blamed_for_anothers_growth():
    after = layers(drop=part("Dropout", 6, p=0.1), up=part("Linear", 1500, out_features=8))
    finding = only_finding(layers(), after)
    assert finding.changes == () and finding.module.endswith(".up")


@pytest.mark.parametrize("seed", range(5))
def test_a_slower_machine_makes_no_module_a_cause(seed):
    draw = random.Random(seed)
    after = {
        name: (kind, round(microseconds * draw.uniform(1.1, 1.4)), calls, operators, dict.fromkeys(traits, 7))
        for name, (kind, microseconds, calls, operators, traits) in layers().items()
    }
    assert compared(model(layers()), model(after)).findings == ()


def test_a_slower_backward_pass_is_placed_in_the_script():
    def run(text, microseconds, calls):
        operator = dataclasses.replace(
            OPERATORS[0], shapes=f"[[{microseconds}]]", count=calls, self_ns=3000 * microseconds
        )
        code = Code(fingerprints={"train.py": fingerprints(definitions(text))})
        return scripted({**PLAIN, (MAIN, *BACKWARD): microseconds}, operators=(operator,), code=code)

    (finding,) = compared(run("f(1)", 500, 12), run("f(1)", 2500, 6)).findings
    assert (finding.cause.kind, finding.where, finding.advice) == ("backward_operators", "<module> (train.py:1)", "")
    assert finding.cause.facts[0].kind == "operator_inputs"


def test_a_model_in_another_type_has_no_changed_modules():
    def side(kind, microseconds):
        up = part("Linear", microseconds, **{"weight.shape": f"{kind}[8, 8]"})
        return model(layers(up=up), settings={"model.dtype": kind})

    (finding,) = compared(side("float32", 200), side("float16", 2000)).findings
    assert (finding.id, blamed(finding)) == ("dtype", [("model.dtype", "float32", "float16")])
