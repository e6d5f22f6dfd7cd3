"""What is blamed, and what is not, on runs whose every instant is known."""

import random

import pytest

from scripted import (
    DISPATCH,
    FETCH,
    FIT,
    FORWARD,
    IMPORT,
    MAIN,
    OPERATORS,
    PLAIN,
    UPDATE,
    Job,
    blamed,
    compared,
    facts,
    scripted,
    slowed,
)
from tracediff import explain
from tracediff.explain.claims import modules_of
from tracediff.model.run import Operator, StepFlag, Workers


def found(candidate, baseline=None):
    return compared(baseline or scripted(PLAIN), candidate).findings


def with_cost(*stack, microseconds=400, **more):
    return scripted({**PLAIN, (MAIN, *stack): microseconds}, **more)


@pytest.mark.parametrize(
    ("stack", "kind", "layer", "function"),
    [
        (
            (*FIT, DISPATCH, "train.py:Audit.on_train_batch_end", "!json/encoder.py:encode"),
            "hook",
            "hooks.callback",
            "Audit.on_train_batch_end",
        ),
        (
            ("@torch/utils/tensorboard/writer.py:SummaryWriter.add_scalar",),
            "logger",
            "logging.logger",
            "SummaryWriter.add_scalar",
        ),
        (("@tqdm/std.py:tqdm.set_postfix",), "progress_bar", "logging.progress_bar", "tqdm.set_postfix"),
        (("@torchmetrics/metric.py:Metric.forward",), "metrics", "logging.metrics", "Metric.forward"),
        (("@torch/serialization.py:save",), "checkpoint", "checkpoint", "save"),
        (("@torch/_dynamo/convert_frame.py:_compile",), "recompile", "compile", "_compile"),
        (
            (*FETCH, "train.py:Images.__getitem__", "@PIL/Image.py:open"),
            "slow_dataset",
            "data.fetch",
            "Images.__getitem__",
        ),
        (("train.py:smooth", "@numpy/core/fromnumeric.py:mean"), "hotspot", "user", "smooth"),
        (("@newkit/loop.py:Runner.run", "@newkit/state.py:snapshot"), "hotspot", "framework.newkit", "snapshot"),
    ],
)
def test_one_added_cost_gives_one_finding(stack, kind, layer, function):
    (finding,) = found(with_cost(*stack))
    assert (finding.id, finding.layer, finding.paid) == (kind, layer, "per_step")
    assert finding.where.startswith(f"{function} (")
    assert finding.seconds == pytest.approx(400e-6)


def test_diffuse_overhead_says_when_it_stops_mattering():
    parts = {(MAIN, *FIT, f"@pytorch_lightning/loops/progress.py:part{index}"): 50 for index in range(8)}
    (finding,) = found(scripted({**PLAIN, **parts}))
    assert finding.id == "fixed_overhead"
    assert facts(finding)["negligible_from"] == pytest.approx((0.05, 8e-3))


def test_a_cost_that_grows_with_the_step():
    (finding,) = found(scripted(lambda step: {**PLAIN, (MAIN, "train.py:smooth"): 5 * step}))
    assert finding.paid == "growing"


def test_a_constant_cost_does_not_grow_for_being_cut_into_uneven_thirds():
    (finding,) = found(with_cost("train.py:smooth", microseconds=50_000, steps=5), scripted(PLAIN, steps=5))
    assert finding.paid == "per_step"


def test_a_rise_on_a_crowded_machine_is_not_called_growth():
    crowded = {"span_ns": 10**9, "waiting_for_core_ns": 47 * 10**7}
    (finding,) = found(scripted(lambda step: {**PLAIN, (MAIN, "train.py:smooth"): 5 * step}, counters=crowded))
    assert finding.paid == "per_step"


def test_anomaly_modes_stack_traces_in_a_framework_are_no_second_cause():
    tracing = {(MAIN, *FIT, "!traceback.py:format_stack"): 400}
    candidate = scripted({**slowed(3), **tracing}, settings={"torch.anomaly_mode": True})
    assert [(each.id, each.seconds) for each in found(candidate)] == [("anomaly_mode", pytest.approx(2000e-6))]


def test_a_cost_at_each_epoch():
    starts = dict.fromkeys(range(0, 200, 20), StepFlag.EPOCH_START)
    shuffling = (MAIN, *FETCH, "train.py:Sampler.__iter__")
    candidate = scripted(lambda step: {**PLAIN, shuffling: 9000 * (step in starts)}, flags=starts)
    (finding,) = found(candidate, scripted(PLAIN, flags=starts))
    assert (finding.paid, finding.seconds) == ("per_epoch", pytest.approx(450e-6))


@pytest.mark.parametrize(
    ("key", "before", "after", "kind"),
    [
        ("torch.anomaly_mode", False, True, "anomaly_mode"),
        ("torch.num_threads", 1, 16, "threads"),
        ("model.dtype", "float32", "float16", "dtype"),
        ("input.channels_last", False, True, "dtype"),
        ("torch.grad_enabled", False, True, "autograd"),
    ],
)
def test_a_setting_is_always_listed_and_blamed_only_for_measured_time(key, before, after, kind):
    baseline = scripted(PLAIN, settings={key: before})
    harmless = compared(baseline, scripted(PLAIN, settings={key: after}))
    assert ([row.key for row in harmless.differences], harmless.findings) == ([key], ())
    (finding,) = found(scripted(slowed(3), settings={key: after}), baseline)
    assert (finding.id, finding.seconds) == (kind, pytest.approx(1600e-6))


def test_more_operators():
    operators = (Operator("aten::mm", "[[32,8],[8,8]]", "float,float", 9, 7_200_000, 7_200_000),)
    (finding,) = found(scripted(slowed(3), operators=operators))
    assert finding.id == "more_work"
    assert facts(finding)["operator_calls"] == (1, 3)


@pytest.mark.parametrize(
    ("flag", "device", "acts"),
    [("cudnn.benchmark", "cpu", False), ("cudnn.benchmark", "cuda", True), ("mkldnn.enabled", "cuda", False)],
)
def test_a_backends_flag_is_blamed_only_where_that_backend_runs(flag, device, acts):
    operators = (*OPERATORS, Operator("aten::convolution", "[[32,8]]", "float", 9, 4_800_000, 4_800_000))
    before, after = ({f"torch.backends.{flag}": value, "model.device": device} for value in (True, False))
    (finding,) = found(scripted(slowed(3), operators=operators, settings=after), scripted(PLAIN, settings=before))
    assert (finding.id, bool(finding.settings)) == ("more_work", acts)


def test_a_costlier_update_shows_though_the_whole_model_is_within_the_noise():
    adam = (*OPERATORS, Operator("aten::addcdiv_", "[[8,8]]", "float", 30, 900_000, 900_000))
    (finding,) = found(scripted({**PLAIN, (MAIN, *UPDATE): 400}, operators=adam))
    assert (finding.id, finding.layer, finding.seconds) == ("more_work", "compute.optimizer", pytest.approx(300e-6))


def test_printing_tensors_is_logging_which_no_trainer_setting_governs():
    printing = (*OPERATORS, Operator("aten::select", "[[10]]", "float", 240, 2_000_000, 2_000_000))
    stack = (*FIT, "train.py:Net.training_step", "@torch/_tensor.py:Tensor.__repr__", "@torch/_tensor_str.py:_str")
    (finding,) = found(with_cost(*stack, microseconds=900, operators=printing))
    assert (finding.id, finding.advice[:16]) == ("logger", "Print less often")


@pytest.mark.parametrize(("steady_us", "costs_us"), [(200, [600]), (2000, [2200, 200])])
def test_restarting_workers_is_not_blamed_for_a_long_steady_wait(steady_us, costs_us):
    loader = "@torch/utils/data/dataloader.py:_MultiProcessingDataLoaderIter."

    def costs(step):
        first = step % 50 == 0
        waits = {(MAIN, *FETCH, loader + "_try_get_data"): 10_000 * first + steady_us}
        return {(MAIN, loader + "__init__"): 10_000 * first, **waits, **PLAIN}

    starts = dict.fromkeys(range(0, 200, 50), StepFlag.EPOCH_START)
    findings = found(scripted(costs, flags=starts, workers=Workers(4, 4, "fork")))
    assert [finding.seconds * 1e6 for finding in findings] == pytest.approx(costs_us, rel=0.15)
    assert findings[-1].id == "worker_startup"


def test_a_first_batch_that_the_baseline_waits_for_too_is_not_blamed_on_restarts():
    loader = "@torch/utils/data/dataloader.py:_MultiProcessingDataLoaderIter."

    def run(start_us, steady_us, launches):
        def costs(step):
            first = step % 50 == 0
            waits = {(MAIN, *FETCH, loader + "_try_get_data"): 20_000 if first else steady_us}
            return {(MAIN, loader + "__init__"): start_us * first, **waits, **PLAIN}

        starts = dict.fromkeys(range(0, 200, 50), StepFlag.EPOCH_START)
        return scripted(costs, flags=starts, workers=Workers(launches, launches, "fork"))

    finding = next(each for each in found(run(20_000, 3000, 4), run(0, 0, 1)) if each.id == "worker_startup")
    assert finding.seconds == pytest.approx(400e-6, rel=0.15)


def test_a_metrics_operators_are_not_the_models():
    tiny = Operator("aten::clone", "[[10]]", "float", 90, 900_000, 900_000)
    costs = {**{stack: 2 * cost for stack, cost in PLAIN.items()}, (MAIN, "@torchmetrics/metric.py:forward"): 800}
    assert [each.id for each in found(scripted(costs, operators=(*OPERATORS, tiny)))] == ["metrics"]


def test_more_validation_is_one_finding():
    def run(passes):
        job = Job()
        for _ in range(4):
            job.train(50, epoch=True).infer(passes, 1, ("train.py:validate",), evaluating=True)
        return job.run()

    (finding,) = found(run(100), run(5))
    assert (blamed(finding), finding.seconds) == (
        [("validation (validate)", 20, 400)],
        pytest.approx(1900e-6, rel=0.02),
    )


def test_six_times_the_passes_are_the_cause_on_a_machine_that_was_half_as_fast():
    def run(passes, milliseconds):
        return Job().train(200).infer(passes, milliseconds, ("train.py:validate",)).run()

    assert found(run(600, 2), run(100, 1))[0].cause.kind == "more_passes"


def test_less_accumulation():
    candidate = scripted({**PLAIN, (MAIN, *UPDATE): 400}, counters={"updates": 200})
    (finding,) = found(candidate, scripted(PLAIN, counters={"updates": 50}))
    assert (finding.id, finding.seconds) == ("batching", pytest.approx(300e-6))
    assert blamed(finding) == [("batches_per_update", 4, 1)]


def test_garbage_that_compiling_leaves_is_the_compilers():
    compiling = (MAIN, "@torch/_dynamo/convert_frame.py:_compile")
    (finding,) = found(scripted({**PLAIN, compiling: 900, (*compiling, "<garbage collection>"): 300}))
    assert (finding.id, finding.seconds) == ("recompile", pytest.approx(1200e-6))


def test_lost_batching():
    (finding,) = [each for each in found(scripted(PLAIN, steps=1600, rows=4)) if each.id == "batching"]
    assert "batches of 32" in finding.advice


def test_the_loaders_cost_for_each_call_is_part_of_lost_batching():
    assert [each.id for each in found(scripted(PLAIN, steps=1600, rows=4))].count("slow_dataset") == 0


def test_a_slower_machine_is_no_finding():
    assert found(scripted({stack: 1.5 * cost for stack, cost in PLAIN.items()})) == ()


def test_code_that_only_moved_is_no_finding():
    assert found(with_cost("train.py:new_name"), with_cost("train.py:old_name")) == ()


def test_findings_come_costliest_first_and_those_outside_the_gap_last():
    costs = {**PLAIN, (MAIN, "@tqdm/std.py:tqdm.update"): 600, (MAIN, "train.py:smooth"): 9000}
    findings = found(Job().do(IMPORT, 1000).train(200, costs).run(), Job().train(200).run())
    assert [each.id for each in findings] == ["hotspot", "progress_bar", "startup"]


def crowded_candidate():
    """Costs that several claims could each take."""
    compiling = (MAIN, "@torch/_dynamo/convert_frame.py:_compile")
    costs = {
        **slowed(3),
        compiling: 900,
        (*compiling, "<garbage collection>"): 300,
        (MAIN, "train.py:tidy", "<garbage collection>"): 500,
        (MAIN, *FIT, "@pytorch_lightning/loops/progress.py:snapshot"): 700,
        **{(MAIN, *FIT, f"@pytorch_lightning/loops/progress.py:part{index}"): 60 for index in range(8)},
    }
    return scripted(costs, steps=400, rows=16, settings={"torch.num_threads": 16})


def test_the_order_of_the_claims_decides_nothing(monkeypatch):
    baseline, candidate = scripted(PLAIN, settings={"torch.num_threads": 1}), crowded_candidate()
    expected = found(candidate, baseline)
    assert {"threads", "recompile", "gc", "batching"} <= {each.id for each in expected}
    for seed in range(4):
        draw = random.Random(seed)
        monkeypatch.setattr(
            explain, "modules_of", lambda package, draw=draw: sorted(modules_of(package), key=lambda _: draw.random())
        )
        assert found(candidate, baseline) == expected


def test_findings_that_share_their_stacks_share_out_their_growth():
    findings = found(crowded_candidate(), scripted(PLAIN, settings={"torch.num_threads": 1}))
    paths = {path for each in findings for path in each.paths}
    assert len(paths) < sum(len(each.paths) for each in findings)
    assert sum(each.seconds for each in findings) == pytest.approx(
        sum(path.candidate - path.baseline for path in paths)
    )


def test_two_changes_that_act_in_one_place_are_a_tie():
    before = {"torch.num_threads": 2, "input.channels_last": True}
    after = {"torch.num_threads": 4, "input.channels_last": False}
    (finding,) = found(scripted(slowed(3), settings=after), scripted(PLAIN, settings=before))
    assert (finding.cause.kind, finding.cause.certainty, {*finding.settings}) == ("tie", "suspect", {*before})


@pytest.mark.parametrize(("inner_us", "places"), [(100, ["grow"]), (0, ["grow", "split"])])
def test_a_function_and_its_callee_that_grew_alike_are_one_finding(inner_us, places):
    def run(outer, inner):
        return scripted({**PLAIN, (MAIN, "train.py:grow"): outer, (MAIN, "train.py:grow", "train.py:split"): inner})

    assert [each.where.partition(" ")[0] for each in found(run(1000, 500), run(200, inner_us))] == places


def test_the_locks_that_a_fork_takes_are_not_logging():
    (finding,) = found(with_cost(*FETCH, "!logging/__init__.py:_releaseLock"))
    assert finding.layer == "data.fetch"


def test_a_cost_of_every_step_that_is_larger_at_first_is_not_also_called_paid_once():
    candidate = scripted(lambda step: {**PLAIN, (MAIN, "train.py:smooth"): 20_000 if step else 900_000})
    assert [(each.id, each.paid) for each in found(candidate)] == [("hotspot", "per_step")]


@pytest.mark.parametrize(("after", "titles"), [(900, []), (2700, ["`solve` takes longer"])])
def test_a_function_that_moves_to_another_layer_is_compared_with_itself(after, titles):
    inside = (MAIN, "@torch/autograd/function.py:Function.apply", "train.py:Adjoint.forward", "train.py:solve")
    result = compared(scripted({**PLAIN, (MAIN, "train.py:solve"): 900}), scripted({**PLAIN, inside: after}))
    assert ([finding.title for finding in result.findings], result.savings) == (titles, ())
    assert [finding.seconds for finding in result.findings] == pytest.approx([1800e-6] * len(titles))


@pytest.mark.parametrize(("nodes", "said"), [(3000, True), (1000, False)])
def test_with_no_operator_window_autograds_count_shows_more_work(nodes, said):
    def run(costs, nodes):
        counters = {"span_steps": 100, "graph_nodes": 100 * nodes}
        return scripted(costs, operators=(), operator_steps=0, counters=counters)

    counts = [facts(finding).get("graph_nodes") for finding in found(run(slowed(3), nodes), run(PLAIN, 1000))]
    assert ((1000, 3000) in counts) == said


def test_workers_that_start_once_are_not_said_to_restart():
    starting = (MAIN, "@torch/utils/data/dataloader.py:_MultiProcessingDataLoaderIter._shutdown_workers")
    candidate = scripted(
        lambda step: {**PLAIN, starting: 500 * (step >= 100)},
        workers=Workers(starts=4, launches=1, start_method="fork"),
    )
    (finding,) = found(candidate)
    assert (finding.id, finding.paid, finding.advice) == ("startup", "once", "")
    assert finding.seconds == pytest.approx(0.05, rel=0.05)


def test_a_call_at_the_top_of_the_script_is_named():
    (finding,) = found(with_cost("@torchvision/utils.py:save_image", "!zlib.py:compress"))
    assert (finding.cause.kind, finding.cause.subject) == ("top_level_call", "save_image")


def test_more_optimizers_are_not_less_accumulation():
    def run(updates):
        return scripted({**PLAIN, (MAIN, *UPDATE): 3 * updates}, counters={"updates": updates})

    (finding,) = found(run(400), run(240))
    assert (finding.cause.kind, finding.advice) == ("more_updates", "")


def test_a_frameworks_work_between_epochs_is_not_helped_by_larger_batches():
    def costs(step):
        parts = ((MAIN, *FIT, f"@pytorch_lightning/loops/progress.py:part{index}") for index in range(8))
        return {**dict.fromkeys(parts, 500 * (step % 10 == 0)), **PLAIN}

    (finding,) = found(scripted(costs, flags=dict.fromkeys(range(0, 200, 10), StepFlag.EPOCH_START)))
    assert (finding.id, finding.paid, finding.advice) == ("fixed_overhead", "per_epoch", "")


@pytest.mark.parametrize(("still_us", "said"), [(0, True), (100, False)])
def test_new_work_is_set_beside_the_call_that_it_replaces(still_us, said):
    old = (MAIN, "train.py:read", "train.py:as_arrays")
    new = (MAIN, "train.py:read", "train.py:as_lists", "train.py:convert")
    (finding,) = found(scripted({**PLAIN, old: still_us, new: 900}), scripted({**PLAIN, old: 100}))
    assert (facts(finding).get("fork_instead") == ("as_arrays", "as_lists")) == said


@pytest.mark.parametrize("baseline_us", [0, 100])
def test_checkpointing_is_named_by_its_stacks_if_only_the_candidate_has_it(baseline_us):
    backward = ("@torch/_tensor.py:Tensor.backward", "@torch/autograd/__init__.py:backward")
    again = (MAIN, *backward, "@torch/utils/checkpoint.py:recompute_fn", *FORWARD)
    first = found(scripted({**PLAIN, again: 400}), scripted({**PLAIN, again: baseline_us}))[:1]
    named = [(one.where, one.seconds) for one in first if one.cause.kind == "recomputation"]
    assert named == ([] if baseline_us else [("Net.forward (train.py:1)", pytest.approx(400e-6))])
