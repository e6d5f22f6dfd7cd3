"""What the job must not notice of the sampler, on the Linux path and on the one that macOS takes."""

import os
import shutil
import subprocess
import sys

import pytest

pytestmark = pytest.mark.parametrize("sampler", ["timer", "portable"])


def output(done):
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_no_system_call_is_cut_short(job, sampler):
    """Each call follows some work on the CPU, which is what makes the timer fire."""
    script = """
        import ctypes, socket, threading
        reading, writing = os.pipe()
        near, far = socket.socketpair()

        def slow_reader():
            while os.read(reading, 30_000):
                time.sleep(0.001)

        threading.Thread(target=slow_reader, daemon=True).start()
        whole = 0
        for _ in range(40):
            sum(range(100_000))
            far.send(b"half")
            threading.Timer(0.012, far.send, [b"rest"]).start()
            whole += near.recv(8, socket.MSG_WAITALL) == b"halfrest"
            whole += os.write(writing, bytes(300_000)) == 300_000
            whole += ctypes.CDLL(None).usleep(8000) == 0
        print(whole)
    """
    assert output(job(script, sampler=sampler)) == "120\n"


def test_the_job_keeps_its_own_switch_interval(job, sampler):
    script = """
        seen = set()
        for seconds in (None, 0.25):
            if seconds:
                sys.setswitchinterval(seconds)
            until = time.perf_counter() + 0.2
            while time.perf_counter() < until:
                seen.add(sys.getswitchinterval())
        recorder.active.finish()
        print(sorted(seen), sys.getswitchinterval())
    """
    assert output(job(script, sampler=sampler)) == "[0.005, 0.25] 0.25\n"


@pytest.mark.parametrize("hook", ["", "sys.addaudithook(lambda *_: None)"])
def test_a_call_frees_its_variables_as_it_returns(job, sampler, hook):
    """The sampler is made to look as often as it can, and to lose the GIL whenever it runs bytecode."""
    if hook and sys.version_info < (3, 9):
        pytest.skip("Python 3.8 cannot give a frame's code without calling the audit hooks")
    script = f"""
        import threading, weakref
        {hook}
        sys.setswitchinterval(1e-6)
        recorder.active.sampling.sampler.period_ns = 100_000
        kept = []

        def call():
            variable = set()
            for _ in range(200):
                pass
            return weakref.ref(variable)

        def calls():
            until = time.perf_counter() + 0.5
            while time.perf_counter() < until:
                if call()() is not None:
                    kept.append(1)

        other = threading.Thread(target=calls)
        other.start()
        calls()
        other.join()
        print(len(kept))
    """
    done = job(script, sampler=sampler)
    assert (output(done), "call" in done.written[0].sampled()) == ("0\n", True)


def test_a_method_frees_a_variable_that_it_deletes(job, sampler):
    script = """
        import weakref
        from tracediff_collectors.inspection.variables import variables_of

        class Trainer:
            def fit(self):
                batch = set()
                alive = weakref.ref(batch)
                loop()
                print(sorted(variables_of(sys._getframe())))
                del batch
                print(alive())

        Trainer().fit()
    """
    done = job(script, sampler=sampler)
    assert output(done) == "['alive', 'batch', 'self']\nNone\n"
    assert "Trainer.fit" in [name for _, name, *_ in done.written[0].rows("frames")]


def test_the_job_gets_the_real_built_ins(job, sampler):
    script = """
        import pickle
        names = [(module, name) for module in (sys, signal) for name in dir(module) if "_" != name[0]]
        loop(2)
        from signal import *
        functions = [set_wakeup_fd, sys.settrace, sys.getswitchinterval, sys.setswitchinterval]
        print({type(function) for function in functions}, pickle.loads(pickle.dumps(functions)) == functions)
        print(all(name in vars(module) for module, name in names), (sys, "settrace") in names, hasattr(sys, "absent"))
        loop(2)
    """
    done = job(script, sampler=sampler)
    assert output(done) == "{<class 'builtin_function_or_method'>} True\nTrue True False\n"
    assert done.written[0].marks == 4


def test_a_job_may_work_close_to_its_recursion_limit(job, sampler):
    script = """
        def descend(frames, turns):
            if frames:
                return descend(frames - 1, turns)
            while turns:
                turns -= 1

        deepest = sys.getrecursionlimit() - 2
        for spare in range(1, 13):
            descend(deepest - spare, 1_000_000)
    """
    assert output(job(script, sampler=sampler)) == ""


@pytest.mark.parametrize("on_path", [False, True], ids=["beside the script", "on PYTHONPATH"])
def test_the_job_keeps_its_modules_with_standard_names(job, sampler, tmp_path, on_path):
    folder = tmp_path / "lib" if on_path else tmp_path
    (folder / "struct").mkdir(parents=True)
    for name in ("json.py", "struct/__init__.py"):
        (folder / name).write_text("print(__name__)")
    done = job("loop(); print('begun'); import json, struct", path=[folder] * on_path, sampler=sampler, first_step=2)
    assert (output(done), done.written[0].marks) == ("begun\njson\nstruct\n", 8)


def test_a_signal_that_the_job_blocks_waits_for_it(job, sampler):
    script = """
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        os.kill(os.getpid(), signal.SIGTERM)
        loop()
        print(signal.sigwait([signal.SIGTERM]) == signal.SIGTERM)
    """
    assert output(job(script, sampler=sampler)) == "True\n"


def test_a_fork_gets_no_warning_about_our_thread(job, sampler):
    script = """
        import warnings
        before = warnings.filters[:]
        if not os.fork():
            os._exit(warnings.filters != before)
        loop()
        print(os.wait()[1], warnings.filters == before)
    """
    assert output(job(script, sampler=sampler, flags=["-W", "always"])) == "0 True\n"


@pytest.mark.skipif(sys.platform != "linux", reason="lists the threads in /proc")
def test_one_thread_does_all_the_sampling(job, sampler):
    """A thread that is started for each tick begins when the job sleeps, and so sees too much of sleeps."""
    script = """
        seen, until = set(), time.perf_counter() + 0.2
        while time.perf_counter() < until:
            seen.update(os.listdir("/proc/self/task"))
        print(len(seen))
    """
    assert output(job(script, sampler=sampler)) == "2\n"


def test_a_job_that_closes_every_descriptor_keeps_what_it_then_opens(job, sampler):
    script = """
        loop(2)
        os.closerange(3, 1024)
        pipes = [os.pipe() for _ in range(4)]
        for _, writing in pipes:
            os.write(writing, b"the job's own")
        loop(20)
        print({os.read(reading, 99) for reading, _ in pipes})
    """
    done = job(script, sampler=sampler)
    assert output(done) == """{b"the job's own"}\n"""
    assert done.written[0].sampled()["work"] > 0.15


def test_a_job_that_closes_every_descriptor_in_the_middle_of_our_writing_is_unharmed(job, sampler):
    script = """
        import threading
        loop(2)
        ended = threading.Event()

        def write_often():
            while not ended.is_set():
                with recorder.active._flushing:  # As every writer holds it.
                    recorder.active.spool.append({"nothing": []})

        writer = threading.Thread(target=write_often)
        writer.start()
        try:
            for _ in range(150):
                os.closerange(3, 1024)
                reading, writing = os.pipe()
                os.write(writing, b"the job's own")
                assert os.read(reading, 99) == b"the job's own"
        finally:
            ended.set()
        writer.join()
        print(recorder.active.spool.broken)
    """
    assert output(job(script, sampler=sampler)) == "False\n"


def test_a_tracer_sees_nothing_of_ours(job, sampler):
    script = """
        import types
        from tracediff_collectors.probes import calls
        library = types.SimpleNamespace(work=work)
        recorder.active.patches.wrap(library, "work", calls.drain_probe(recorder.active))
        seen = set()
        sys.settrace(lambda frame, *_: seen.add(frame.f_code.co_name))
        library.work()
        sum(range(3_000_000))
        sys.settrace(None)
        print(seen)
    """
    done = job(script, sampler=sampler)
    assert output(done) == "{'work'}\n"
    assert list(done.written[0].state["notices"]) == ["debugger"]


def test_threads_that_come_and_go_amid_finalizers_do_not_upset_the_sampler(job, sampler):
    script = """
        import gc, threading
        finalized_on = set()

        class Cycle:
            def __del__(self):
                finalized_on.add(threading.get_ident())
                time.sleep(0)

        def descend(depth):
            cycle = Cycle()
            cycle.itself = cycle
            return depth and descend(depth - 1)

        gc.set_threshold(20)
        until = time.perf_counter() + 1
        while time.perf_counter() < until:
            threads = [threading.Thread(target=descend, args=(60,)) for _ in range(6)]
            for action in (threading.Thread.start, threading.Thread.join):
                list(map(action, threads))
        print(gc.isenabled())
    """
    done = job(script, sampler=sampler)
    assert (output(done), done.written[0].state["notices"]) == ("True\n", {})


@pytest.mark.parametrize("where", ["main()", "threading.Thread(target=main).start()", "asyncio.run(serve())"])
def test_pure_python_between_sleeps_is_seen(job, sampler, where):
    """A thread that waits its turn for the GIL sees none of it. benchmarks/shares.py measures how close this comes."""
    script = f"""
        import asyncio, threading

        def pure():
            until = time.perf_counter() + 0.002
            while time.perf_counter() < until:
                pass

        def nap():
            time.sleep(0.001)

        def main():
            for _ in range(400):
                pure()
                nap()

        async def serve():
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, print)
            main()

        {where}
    """
    (written,) = job(script, sampler=sampler).written
    seconds = written.sampled()
    assert (written.state["sampler"], written.state["notices"]) == (sampler, {})
    assert min(seconds["pure"], seconds["nap"]) > 0.08


def test_an_errand_asked_for_while_one_runs_under_a_profiler_does_not_hang_the_job(job, sampler):
    """Python 3.11 spins at a profiled function's entry while a pending call waits behind a running one."""
    script = """
        import cProfile, threading
        from tracediff_collectors.watcher import ask_main_thread
        signal.alarm(20)
        done = []

        def note():
            done.append(1)

        def errand():
            if not done:
                asker = threading.Thread(target=ask_main_thread, args=(errand,))
                asker.start()
                asker.join()
            note()

        cProfile.Profile().enable()
        ask_main_thread(errand)
        while not done:
            time.sleep(0.001)
        ask_main_thread(note)
        while len(done) < 2:
            time.sleep(0.001)
        print("finished")
    """
    assert output(job(script, sampler=sampler)) == "finished\n"


@pytest.mark.parametrize("library", ["ctypes.CDLL(None, use_errno=True)", "os"])
def test_a_job_may_enter_a_user_namespace_and_is_still_sampled(job, sampler, library):
    """Linux refuses that to a process with two threads."""
    if not shutil.which("unshare") or subprocess.run(["unshare", "--user", "true"]).returncode:
        pytest.skip("this system gives no user namespaces")
    if library == "os" and not hasattr(os, "unshare"):
        pytest.skip("os.unshare came with Python 3.12")
    script = f"""
        import ctypes
        before = os.readlink("/proc/self/ns/user")
        for flags in (0, 0, 0x10000000):
            assert not {library}.unshare(flags)
        loop(30)
        print(os.readlink("/proc/self/ns/user") != before, len(os.listdir("/proc/self/task")))
    """
    done = job(script, sampler=sampler)
    assert (output(done), done.written[0].state["notices"].get("probe_off")) == ("True 2\n", None)
    assert done.written[0].sampled()["work"] > 0.15


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_a_foreign_function_that_we_make_way_for_keeps_its_types_and_its_errno(job, sampler):
    script = """
        import ctypes, errno
        setns = ctypes.CDLL(None, use_errno=True).setns
        setns.argtypes, setns.errcheck = (ctypes.c_int,) * 2, lambda result, *_: (result, ctypes.get_errno())
        print(setns(-1, 0) == (-1, errno.EBADF), ctypes.get_errno() == errno.EBADF)
        try:
            setns("a", 0)
        except ctypes.ArgumentError:
            print("refused")
    """
    assert output(job(script, sampler=sampler)) == "True True\nrefused\n"
