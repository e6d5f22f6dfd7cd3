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


def test_what_the_jobs_handler_raises_inside_a_collector_reaches_the_job(job):
    script = """
        def time_is_up(number, frame):
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            raise TimeoutError

        def interrupted(*arguments):
            del own.mark
            signal.raise_signal(signal.SIGALRM)

        signal.signal(signal.SIGALRM, time_is_up)
        own = recorder.active.threads.loop
        try:
            own.mark = interrupted
            step()
        except TimeoutError:
            print("timed out")
        loop()
    """
    written = only(job(script), "timed out\n")
    assert written.state["notices"] == {}
    assert "work" in written.sampled()


def test_a_ctrl_c_during_an_errand_on_the_main_thread_reaches_the_job(job):
    script = """
        import threading
        from tracediff_collectors.watcher import ask_main_thread
        signal.signal(signal.SIGINT, signal.default_int_handler)  # Under `&`, it is inherited as ignored.
        try:
            threading.Timer(0.05, ask_main_thread, [lambda: signal.raise_signal(signal.SIGINT)]).start()
            loop(2000)
        except KeyboardInterrupt:
            print("interrupted")
    """
    only(job(script), "interrupted\n")


@pytest.mark.parametrize(
    ("broken", "what"),
    [
        ("sampling.sampler.stacks.number", "The sampler"),
        ("follower._usage.snapshot", "Reading the clocks"),
        ("follower.inspection.finish", "Finishing"),
    ],
)
def test_a_fault_in_a_collector_is_a_notice(job, broken, what):
    written = only(job(f"recorder.active.{broken} = None; loop(); print('done')"), "done\n")
    (message,) = written.state["notices"]["probe_off"]
    assert (message.startswith(f"{what} failed"), written.marks) == (True, 10)


def test_putting_default_handlers_back_keeps_the_timer(job):
    script = "signal.signal(signal.SIGURG, signal.SIG_DFL); loop()"
    written = only(job(script))
    assert (written.state["sampler"], "work" in written.sampled()) == ("timer", True)


@pytest.mark.parametrize(
    "conflict",
    [
        "signal.signal(signal.SIGURG, lambda *_: print('not for the job'))",
        "reading, writing = os.pipe(); os.set_blocking(writing, False); signal.set_wakeup_fd(writing); "
        "import atexit, select; atexit.register(lambda: select.select([reading], [], [], 0)[0] and print('woken'))",
        "signal.signal(signal.SIGALRM, lambda *_: 0); signal.setitimer(0, 0.2, 0.2); signal.pause(); signal.alarm(0)",
    ],
)
def test_the_job_gets_no_signal_of_ours_and_sees_no_thread_of_ours(job, conflict):
    script = f"""
        import threading
        {conflict}
        until = time.thread_time() + 0.1
        while time.thread_time() < until:
            pass
        loop()
        print(threading.active_count())
    """
    written = only(job(script), "1\n")
    assert (written.state["sampler"], written.state["notices"]) == ("timer", {})
    assert "work" in written.sampled()


def test_a_loop_on_a_thread_is_sampled_while_the_main_thread_waits(job):
    written = only(job("import threading; thread = threading.Thread(target=loop); thread.start(); thread.join()"))
    assert (written.marks, "work" in written.sampled()) == (10, True)


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_child_writes_its_own_steps_and_helpers_write_nothing(job, method):
    script = f"""
        import multiprocessing
        if __name__ == "__main__":
            loop(3)
            child = multiprocessing.get_context("{method}").Process(target=loop, args=(7,))
            child.start()
            child.join()
            # A helper is known by its parent, so this one waits for them. On a busy machine they start late.
            from multiprocessing import forkserver, resource_tracker
            forkserver._forkserver._stop()
            resource_tracker._resource_tracker._stop()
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
        print(len(sys._current_frames()), sys.getswitchinterval, sys.getswitchinterval())
        print([finder for finder in sys.meta_path if type(finder).__module__.startswith("tracediff")])
    """
    assert (
        only(
            job(script, first_step=2, last_step=7),
            "[] True signal\n1 <built-in function getswitchinterval> 0.005\n[]\n",
        ).marks
        == 5
    )


def test_without_a_gil_no_other_threads_frames_are_read(job):
    script = """
        import threading
        sys._is_gil_enabled = bool
        sys.addaudithook(lambda event, _: event == "sys._current_frames" and print("read"))
        threading.Thread(target=time.sleep, args=(20,), daemon=True).start()
        loop(31)
    """
    written = only(job(script, first_step=3))
    assert (written.marks, written.sampled()["work"] > 0.1) == (28, True)
    assert "only its main thread" in written.state["notices"]["sampler_fallback"][0]


def test_a_probed_method_is_pickled_by_its_name(job):
    script = """
        import pickle
        from tracediff_collectors.probes import calls

        class Model:
            def run(self):
                pass

            __call__ = run

        recorder.active.patches.wrap(Model, "__call__", calls.forward_probe(recorder.active))
        print(pickle.loads(pickle.dumps(Model.__call__)) is Model.__call__)
    """
    only(job(script), "True\n")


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
