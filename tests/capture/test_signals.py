"""Python runs a handler only on the main thread, and only once that thread wakes."""

import signal
import threading
import time

from capture.jobs import wait_until
from tracediff.capture.launch import capture
from tracediff_collectors.options import Options


def test_a_signal_that_does_not_interrupt_the_launchers_wait_still_reaches_the_job(tmp_path):
    def take_the_signal():
        wait_until((tmp_path / "started").exists)
        time.sleep(0.2)
        signal.pthread_kill(threading.get_ident(), signal.SIGUSR1)

    threading.Thread(target=take_the_signal).start()
    outcome = capture(["sh", "-c", "touch started; exec sleep 10"], tmp_path / "a.json", Options(""), folder=tmp_path)
    assert outcome.status == -signal.SIGUSR1
