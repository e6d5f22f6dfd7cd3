"""The collectors in real processes, started through sitecustomize."""

import signal
import sys

import pytest


def only(done, stdout=""):
    assert (done.returncode, done.stdout, done.stderr) == (0, stdout, "")
    (written,) = done.written
    return written


def test_steps_stacks_and_settings_are_written(job):
    written = only(job("loop()"))
    assert (written.marks, written.state["sampler"], written.state["crashed"]) == (10, "timer", False)
    assert written.state["settings"]["version.python"] == ".".join(map(str, sys.version_info[:3]))
    assert written.state["notices"] == {}
    assert "work" in written.sampled()


def test_the_job_sees_its_own_path_sitecustomize_and_modules(job, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("print('theirs')")
    (tmp_path / "inspect.py").write_text("print('shadowed')")
    script = "import inspect, sitecustomize; print([p for p in (*sys.path, sitecustomize.__file__) if 'boot' in p])"
    only(job(script, path=[tmp_path / "site"]), "theirs\nshadowed\n[]\n")


@pytest.mark.parametrize(
    ("ending", "status", "crashed"),
    [("1 / 0", 1, True), ("sys.exit(3)", 3, False), ("os._exit(0)", 0, None), ("os.kill(os.getpid(), 9)", -9, None)],
)
def test_endings(job, ending, status, crashed):
    done = job(f"loop(); time.sleep(1); loop(1); {ending}")
    (written,) = done.written
    assert (done.returncode, written.state.get("crashed")) == (status, crashed)
    assert written.marks >= 10


def test_a_signal_during_garbage_collection_still_raises(job):
    script = """
        import gc
        heap = [[] for _ in range(500_000)]
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.002)
            gc.collect()
            time.sleep(20)
        except KeyboardInterrupt:
            print("interrupted")
        for _ in range(10):
            gc.collect()
    """
    assert "garbage collection" in only(job(script), "interrupted\n").sampled()


def test_what_the_jobs_handler_raises_inside_the_sampler_reaches_the_job(job):
    script = """
        def time_is_up(number, frame):
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            raise TimeoutError

        def interrupted(*arguments):
            del stacks.number
            signal.raise_signal(signal.SIGALRM)

        signal.signal(signal.SIGALRM, time_is_up)
        stacks = recorder.active.sampler.stacks
        try:
            stacks.number = interrupted
            time.sleep(20)
        except TimeoutError:
            print("timed out")
        loop()
    """
    written = only(job(script), "timed out\n")
    assert written.state["notices"] == {}
    assert "work" in written.sampled()


@pytest.mark.parametrize(
    ("broken", "what"),
    [
        ("sampler.stacks.number", "The sampler"),
        ("_usage.snapshot", "Reading the clocks"),
        ("inspection.finish", "Finishing"),
    ],
)
def test_a_fault_in_a_collector_is_a_notice(job, broken, what):
    written = only(job(f"recorder.active.{broken} = None; loop(); print('done')"), "done\n")
    (message,) = written.state["notices"]["probe_off"]
    assert (message.startswith(f"{what} failed"), written.marks) == (True, 10)


def test_a_native_wait_that_restarts_its_timeout_still_ends(job):
    script = """
        import ctypes, itertools
        # No Python runs between these calls, as in a C loop that retries after EINTR.
        attempts = itertools.islice(map(ctypes.CDLL(None).usleep, itertools.repeat(50_000)), 100)
        print(len(list(itertools.takewhile(bool, attempts))) <= 1)
    """
    only(job(script), "True\n")


def test_putting_default_handlers_back_keeps_the_timer(job):
    script = "signal.signal(signal.SIGURG, signal.SIG_DFL); loop()"
    written = only(job(script))
    assert (written.state["sampler"], "work" in written.sampled()) == ("timer", True)


@pytest.mark.parametrize(
    "conflict",
    [
        "signal.signal(signal.SIGURG, lambda *_: print('not for the job'))",
        "reading, writing = os.pipe(); os.set_blocking(writing, False); signal.set_wakeup_fd(writing)",
        "signal.signal(signal.SIGALRM, lambda *_: 0); signal.setitimer(0, 0.2, 0.2); signal.pause(); signal.alarm(0)",
    ],
)
def test_the_timer_gives_way_to_a_thread_that_the_job_cannot_see(job, conflict):
    written = only(job(f"import threading; {conflict}; loop(); print(threading.active_count())"), "1\n")
    assert (written.state["sampler"], list(written.state["notices"])) == ("thread", ["sampler_fallback"])
    assert "work" in written.sampled()


def test_a_loop_on_a_thread_is_sampled_while_the_main_thread_waits(job):
    written = only(job("import threading; thread = threading.Thread(target=loop); thread.start(); thread.join()"))
    assert written.state["off_main_thread"]
    assert "work" in written.sampled()


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_child_writes_its_own_steps_and_helpers_write_nothing(job, method):
    script = f"""
        import multiprocessing
        if __name__ == "__main__":
            loop(3)
            child = multiprocessing.get_context("{method}").Process(target=loop, args=(7,))
            child.start()
            child.join()
    """
    done = job(script)
    assert (done.returncode, done.stderr) == (0, "")
    assert [(written.marks, "end_ns" in written.state) for written in done.written] == [(3, True), (7, True)]
    assert "work" in done.written[1].sampled()


def test_no_signal_is_left_to_kill_the_program_that_the_job_becomes(job):
    done = job("loop(2); os.execvp('sh', ['sh', '-c', 'sleep 0.1; kill -TERM $$'])")
    assert done.returncode == -signal.SIGTERM


def test_a_job_that_keeps_starting_python_does_not_fill_the_spool(job):
    script = """
        import subprocess
        for number in range(recorder.MOST_SPOOL_FILES):
            open(os.path.join("spool", str(number)), "w").close()
        subprocess.run([sys.executable, "-m", "this"], stdout=subprocess.DEVNULL)
    """
    only(job(script))


def test_recording_survives_a_job_that_runs_out_of_descriptors_for_a_while(job):
    script = """
        import resource
        loop()
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
        loop(50)
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        loop()
    """
    assert only(job(script)).marks == 70


def test_after_the_last_wanted_step_nothing_of_ours_is_left(job):
    script = """
        import gc
        loop()
        print(gc.callbacks, signal.getsignal(signal.SIGURG) == signal.SIG_DFL, signal.signal.__code__.co_name)
        print([finder for finder in sys.meta_path if type(finder).__module__.startswith("tracediff")])
    """
    assert only(job(script, first_step=2, last_step=7), "[] True signal\n[]\n").marks == 5


def test_a_probe_does_not_shift_a_warning(job):
    script = """
        import types, warnings

        def old():
            warnings.warn("old", DeprecationWarning, stacklevel=2)

        from tracediff_collectors.probes import calls
        library = types.SimpleNamespace(old=old)
        recorder.active.patches.wrap(library, "old", calls.drain_probe(recorder.active))
        library.old()
    """
    first, second = job(script).stderr.splitlines()
    assert ("job.py" in first, second.strip()) == (True, "library.old()")
