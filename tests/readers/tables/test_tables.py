"""Tables that torch and Lightning really print, and tables with known figures, as people paste them."""

import time

import pytest
import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader

import tracediff
from tracediff.model.errors import TracediffError
from tracediff.readers import read, source

PASTED = {
    "in a fence": lambda text: f"It got slow:\n\n```\n{text}\n```\nAny idea?",
    "amid a log": lambda text: f'[{{"lr": 1}}]\nloss; 3\n\x1b[32mINFO\x1b[0m {text}\nDone in 3 s\n',
    "behind a prefix": lambda text: "".join(
        f"[rank0]: 12:00:{n:02} | {line}\n" for n, line in enumerate(text.split("\n"))
    ),
    "from a web page": lambda text: text.replace(" ", "\N{NO-BREAK SPACE}"),
    "after a hole in the log": lambda text: "starting" + "\0" * 99 + text,
    "quoted": lambda text: "".join(f"> {line}\n" for line in text.split("\n")),
    "with its spaces lost": lambda text: "\r\n".join(" ".join(line.split()) for line in text.split("\n")),
    "after a long log": lambda text: "Epoch 1: 50% |###  | loss=0.3\r" * (source.HEAD_BYTES // 20) + "\n" + text,
}
GPU_TABLE = """\
Name   Self CPU %   Self CPU   CPU total %   CPU total   CPU time avg   Self CUDA   Self CUDA %   CUDA total   CUDA time avg   CPU Mem   # of Calls
ProfilerStep*   0.00%   0.000us   0.00%   0.000us   0.000us   95.000ms   118.75%   95.000ms   23.750ms   0 b   4
ProfilerStep*   10.00%   10.000ms   100.00%   100.000ms   25.000ms   0.000us   0.00%   80.000ms   20.000ms   -1.50 Kb   4
aten::mm   10.00%   10.000ms   10.00%   10.000ms   1.250ms   80.000ms   100.00%   80.000ms   10.000ms   0 b   8
ampere_sgemm_128x64_tn   0.00%   0.000us   0.00%   0.000us   0.000us   80.000ms   100.00%   80.000ms   10.000ms   0 b   8
cudaStreamSynchronize   80.00%   80.000ms   80.00%   80.000ms   20.000ms   0.000us   0.00%   0.000us   0.000us   0 b   4
Self CPU time total: 100.000ms
Self CUDA time total: 80.000ms
"""  # noqa: E501
OLD_REPORT = """\
Action | Mean duration (s) |Num calls | Total time (s) | Percentage % |
Total | - |_ | 12.0 | 100 % |
run_training_epoch | 10.0 |1 | 10.0 | 83 |
run_training_batch | 0.07 |100 | 7.0 | 58 |
optimizer_step_and_closure_0 | 0.1 |25 | 2.5 | 21 |
training_step_and_backward | 0.06 |100 | 6.0 | 50 |
model_forward | 0.02 |100 | 2.0 | 17 |
training_step | 0.02 |100 | 2.0 | 17 |
backward | 0.04 |100 | 4.0 | 33 |
get_train_batch | 0.025 |100 | 2.5 | 21 |
on_train_start | 1.5 |1 | 1.5 | 12 |
"""


def loaded(tmp_path, text):
    (tmp_path / "pasted").write_text(text)
    return tracediff.load(tmp_path / "pasted")


def layers_ms(run):
    return {layer["id"]: round(layer["seconds"] * 1e3, 6) for layer in run.layers()}


def warning_ids(run):
    return {warning["id"] for warning in run.warnings()}


@pytest.fixture(scope="module")
def averages():
    model = torch.nn.Linear(8, 4)
    with torch.profiler.profile(record_shapes=True, profile_memory=True, with_flops=True) as profiler:
        for rows in (2, 2, 5):
            model(torch.ones(rows, 8)).sum().backward()
    return profiler


@pytest.fixture(scope="module")
def printed(averages, tmp_path_factory):
    class Model(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(8, 4)

        def training_step(self, batch, index):
            return self.layer(batch).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    class Audit(pl.Callback):
        def on_train_batch_end(self, *args):
            time.sleep(0.02)

    texts = {"key_averages": averages.key_averages().table(row_limit=-1)}
    for name, kind in (("simple", pl.profilers.SimpleProfiler), ("advanced", pl.profilers.AdvancedProfiler)):
        folder = tmp_path_factory.mktemp(name)
        options = {"logger": False, "enable_progress_bar": False, "default_root_dir": folder, "callbacks": [Audit()]}
        trainer = pl.Trainer(max_epochs=2, profiler=kind(dirpath=folder, filename="report"), **options)
        trainer.fit(Model(), DataLoader(torch.ones(10, 8), batch_size=2))
        texts[name] = (folder / "fit-report.txt").read_text()
    return texts


@pytest.mark.parametrize("name", ["key_averages", "simple", "advanced"])
@pytest.mark.parametrize("how", PASTED)
def test_pasted(tmp_path, printed, name, how):
    clean, pasted = (loaded(tmp_path, text) for text in (printed[name], PASTED[how](printed[name])))
    assert (pasted.to_dict(), pasted.functions()) == (clean.to_dict(), clean.functions())


@pytest.mark.parametrize("name", ["simple", "advanced"])
def test_lightnings_reports_show_the_callback(tmp_path, printed, name):
    run = loaded(tmp_path, printed[name])
    assert (run.to_dict()["steps"], run.to_dict()["source"]) == (10, f"lightning-{name}")
    assert layers_ms(run)["hooks.callback"] >= 20
    assert {"data.fetch", "checkpoint"} <= layers_ms(run).keys()
    assert {"table_of_totals", "device_unseen"} <= warning_ids(run)


def test_nested_actions_count_once_even_while_gradients_accumulate(tmp_path):
    run = loaded(tmp_path, OLD_REPORT)
    assert layers_ms(run) == {
        "data.fetch": 25,
        "compute.forward": 20,
        "compute.backward": 40,
        "compute.optimizer": 10,
        "framework.lightning": 5,
    }
    assert (run.to_dict()["wall_seconds"], run.to_dict()["startup_seconds"]) == pytest.approx((12, 2))


def test_what_follows_each_epoch_is_in_the_loop(tmp_path):
    run = loaded(
        tmp_path, OLD_REPORT + "[Callback]ModelCheckpoint{'mode': 'min'}.on_train_epoch_end | 0.4 |1 | 0.4 | 3 |"
    )
    assert (layers_ms(run)["checkpoint"], run.seconds_per_unit) == (4, pytest.approx(0.104))


def test_two_reports_name_the_action_that_grew(tmp_path):
    slower = OLD_REPORT.replace("12.0", "17.0").replace("10.0", "15.0").replace("0.025 |100 | 2.5", "0.075 |100 | 7.5")
    comparison = tracediff.compare(loaded(tmp_path, OLD_REPORT), loaded(tmp_path, slower))
    (finding,) = comparison.findings()
    assert (finding["where"], finding["paid"], finding["seconds"]) == (
        "get_train_batch",
        "per_step",
        pytest.approx(0.05),
    )
    assert "no_interval" in warning_ids(comparison)


@pytest.mark.parametrize("by_shape", [False, True])
def test_torchs_table_agrees_with_its_own_figures(tmp_path, averages, by_shape):
    events = averages.key_averages(group_by_input_shape=by_shape)
    run = loaded(tmp_path, events.table(row_limit=-1))
    assert run.seconds_per_unit * 1e6 == pytest.approx(sum(event.self_cpu_time_total for event in events), rel=1e-3)
    assert run.to_dict()["operators"]["aten::addmm"]["count"] == 3
    shapes = {row["shapes"] for row in run.operators() if row["name"] == "aten::linear"}
    assert shapes == ({"[[2,8],[4,8],[4]]", "[[5,8],[4,8],[4]]"} if by_shape else {""})
    assert "partial_table" not in warning_ids(run)


def test_a_table_of_the_top_rows_keeps_its_total(tmp_path, averages):
    whole, top = (loaded(tmp_path, averages.key_averages().table(row_limit=limit)) for limit in (-1, 2))
    assert top.seconds_per_unit == pytest.approx(whole.seconds_per_unit, rel=1e-3)
    assert "partial_table" in warning_ids(top)


@pytest.mark.parametrize("text", [GPU_TABLE, GPU_TABLE * 2, GPU_TABLE[: GPU_TABLE.index("Self CPU time")]])
def test_device_time_counts_once_and_waiting_for_it_not_at_all(tmp_path, text):
    run = loaded(tmp_path, text)
    assert layers_ms(run) == {"compute.forward": 22.5, "unattributed": 2.5}
    shown = run.to_dict()
    assert (shown["steps"], shown["device_busy_seconds"], shown["bound"]) == (4, 0.08, "device")


def test_a_loaders_operators_are_not_the_models(tmp_path):
    text = """Name  Self CPU %  Self CPU  CPU total %  CPU total  CPU time avg  # of Calls
    enumerate(DataLoader)#_SingleProcessDataLoaderIter._...  10.00%  1.000s  80.00%  8.000s  1.000s  8
    aten::cat  90.00%  9.000s  90.00%  9.000s  1.000s  9"""
    assert layers_ms(loaded(tmp_path, text)) == {"data.fetch": 8000, "compute.forward": 2000}


@pytest.mark.parametrize("text", [GPU_TABLE + GPU_TABLE.replace("total: 100", "total: 120"), OLD_REPORT * 2])
def test_the_tables_of_two_runs_are_not_added_up(tmp_path, text):
    (tmp_path / "log").write_text(text)
    with pytest.raises(TracediffError, match=r"log holds the tables of more than one run, at lines 1 and \d+"):
        read(tmp_path / "log")
