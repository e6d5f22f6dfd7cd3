"""Ranks in files and folders, with costs that are known exactly."""

import json
import shutil
import socket

import pytest
from distributed import LocalCluster

import tracediff
from capture.jobs import LOOP, PYTHON, notices, steps
from scripted import BACKWARD, FETCH, MAIN, PLAIN, scripted
from tracediff.cli import main
from tracediff.model.capture_file import write_capture
from tracediff.profile import executors
from tracediff.readers import spool

REDUCTION = (MAIN, *BACKWARD, "<gradient reduction>")
AUGMENT = (MAIN, *FETCH, "train.py:augment")


def write_job(folder, world_size, *, late_rank=None, delay=None, exchange_us=200, ranks=None):
    """A file for each rank. Every other rank waits for the late one's `delay`."""
    folder.mkdir(parents=True)
    delay = delay or {}
    for rank in ranks or range(world_size):
        costs = {**PLAIN, REDUCTION: exchange_us + sum(delay.values())}
        if rank == late_rank:
            costs = {**PLAIN, **delay, REDUCTION: exchange_us}
        run = scripted(costs, steps=40, rank=rank, world_size=world_size, command=("train", f"--node={rank}"))
        write_capture(folder / f"node-{(rank * 3 + len(folder.name)) % world_size}-{rank}.json", [run])
    return folder


def changes_us(result):
    return {layer["id"]: round(layer["delta"] * 1e6) for layer in result.layers() if round(layer["delta"] * 1e6)}


def test_waiting_is_kept_apart_from_communication(tmp_path):
    late = write_job(tmp_path / "late", 4, late_rank=2, delay={AUGMENT: 800}, exchange_us=300)
    result = tracediff.compare(write_job(tmp_path / "even", 4), late)
    assert changes_us(result) == {"communication.wait": 600, "data.fetch": 200, "communication": 100}
    finding = result.findings()[0]
    assert (finding["id"], finding["where"]) == ("straggler", "augment (train.py:1)")
    assert finding["seconds"] == pytest.approx(800e-6)
    assert (finding["cause"]["subject"], finding["cause"]["facts"][1]["candidate"]) == ("2", pytest.approx(800e-6))


def test_a_slower_network_is_no_straggler(tmp_path):
    result = tracediff.compare(write_job(tmp_path / "a", 4), write_job(tmp_path / "b", 4, exchange_us=900))
    assert changes_us(result) == {"communication": 700}
    assert "straggler" not in {finding["id"] for finding in result.findings()}


def test_a_straggler_is_found_when_a_noisy_exchange_hides_the_wait(tmp_path):
    late = write_job(tmp_path / "late", 2, late_rank=1, delay={AUGMENT: 800})
    finding = tracediff.compare(write_job(tmp_path / "even", 2, exchange_us=600), late).findings()[0]
    assert (finding["title"], finding["where"]) == ("The other ranks wait for rank 1", "augment (train.py:1)")


def test_a_function_that_grew_on_every_rank_is_no_straggler(tmp_path):
    (tmp_path / "b").mkdir()
    for rank in (0, 1):
        costs = {**PLAIN, AUGMENT: 800 + 10 * rank, REDUCTION: 210 - 10 * rank}
        write_capture(tmp_path / "b" / f"{rank}.json", [scripted(costs, steps=40, rank=rank, world_size=2)])
    findings = tracediff.compare(write_job(tmp_path / "a", 2), tmp_path / "b").findings()
    assert [finding["id"] for finding in findings] == ["slow_dataset"]


def test_a_rank_that_is_slow_all_over_has_no_function_blamed(tmp_path):
    delay = {(MAIN, f"train.py:part{number}"): 100 for number in range(8)}
    result = tracediff.compare(write_job(tmp_path / "a", 2), write_job(tmp_path / "b", 2, late_rank=0, delay=delay))
    (finding,) = [finding for finding in result.findings() if finding["id"] == "straggler"]
    assert (finding["title"], finding["where"]) == ("The other ranks wait for rank 0", None)


def test_unequal_world_sizes_are_compared_per_sample(tmp_path):
    result = tracediff.compare(write_job(tmp_path / "two", 2), write_job(tmp_path / "four", 4, exchange_us=600))
    assert (result.unit, result.verdict) == ("sample", "faster")
    assert result.gap == pytest.approx(1600e-6 / 128 - 1200e-6 / 64)
    assert "world_size" in {warning["id"] for warning in result.warnings()}


def test_missing_ranks_and_unreadable_files_are_named(tmp_path):
    folder = write_job(tmp_path / "job", 4, ranks=[0, 3])
    (folder / "node-9.json").write_text("")
    warnings = {warning["id"]: warning["message"] for warning in tracediff.load(folder).warnings()}
    assert warnings["missing_ranks"].startswith("Only 2 of 4 ranks")
    assert "node-9.json" in warnings["files_skipped"]


def test_repeats_of_a_job_on_several_nodes_are_a_folder_each(tmp_path):
    for name in ("a", "bb", "ccc"):
        write_job(tmp_path / name, 2)
    run = tracediff.load(tmp_path).to_dict()
    assert (run["ranks"], run["repeats"], run["warnings"]) == (2, 3, [])


def test_a_stray_file_does_not_hide_the_folders_beside_it(tmp_path):
    for name in ("a", "bb"):
        write_job(tmp_path / name, 2)
    write_job(tmp_path / "a" / "older", 2)
    (tmp_path / "notes.txt").write_text("Two runs on the new cluster.")
    run = tracediff.load(tmp_path).to_dict()
    assert (run["ranks"], run["repeats"]) == (2, 2)
    assert "notes.txt" in run["warnings"][0]["message"]


def test_dask_local_processes_and_one_process_agree(tmp_path, capfd, monkeypatch):
    sides = write_job(tmp_path / "a", 8), write_job(tmp_path / "b", 8, late_rank=5, delay={AUGMENT: 800})

    def compared(*flags):
        assert main(["compare", *map(str, sides), "--json", "-", *flags]) == 0
        return json.loads(capfd.readouterr().out)

    in_processes = compared()
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        assert compared("--scheduler", cluster.scheduler_address) == in_processes
        tasks = {start[0] for start in cluster.scheduler.transition_log}
    assert len(tasks) == 16
    monkeypatch.setattr(executors, "_WORTH_PROCESSES", 99)
    assert compared() == in_processes
    assert "rank 5" in in_processes["findings"][0]["title"]


def test_a_scheduler_that_is_not_there(tmp_path, capfd, monkeypatch):
    monkeypatch.setattr(executors, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        assert main(["show", str(write_job(tmp_path / "a", 2)), "--scheduler", address]) == 2
    assert f"Cannot reach a Dask scheduler at {address}" in capfd.readouterr().err


def test_a_launcher_with_its_nodes_rank_and_a_rank_that_never_stepped_are_left_out(jobs):
    jobs.write("train.py", LOOP, "import os; os.environ['RANK'] == '5' or loop(10)")
    jobs.write(
        "launch.py",
        """
        import os, subprocess, sys
        for rank in "345":
            subprocess.run([sys.executable, "train.py"], env={**os.environ, "RANK": rank, "WORLD_SIZE": "6"})
        """,
    )
    runs = jobs.record(PYTHON, "launch.py", variables={"RANK": "1", "WORLD_SIZE": "2"})
    assert [(run.rank, run.world_size, steps(run), notices(run)) for run in runs] == [
        (3, 6, 10, set()),
        (4, 6, 10, set()),
    ]


def test_a_rank_on_another_machine_keeps_to_its_own_clock(jobs):
    """As under `srun`, with the spool on a shared disk. The launcher's machine has been up a day longer."""
    jobs.capture(PYTHON, "-c", LOOP + "import os; loop(); os.kill(os.getppid(), 9)")
    (folder,) = jobs.spools.iterdir()
    launch, day_ns = json.loads((folder / "launch.json").read_text()), 86_400 * 10**9
    launch["clock_zero_ns"] -= day_ns
    launch.update(start_ns=launch["start_ns"] + day_ns, end_ns=launch["start_ns"] + day_ns + 10**9, exit_status=0)
    (folder / "launch.json").write_text(json.dumps(launch))
    (run,) = spool.read(folder)
    shutil.rmtree(folder)
    assert (steps(run), run.complete) == (30, True)
    assert run.wall_ns < day_ns / 2
