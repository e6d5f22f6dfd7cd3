"""A blocked thread's line names what it waits in."""

import socket
import sys
import threading
import time

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only there does a sample know that it is blocked")


def test_a_wait_for_a_lock_names_the_thread_that_held_it_and_not_a_bystander(record):
    class Store:
        lock, other_lock, held = threading.Lock(), threading.Lock(), threading.Event()

    def compact():
        with Store.lock:
            Store.held.set()
            time.sleep(0.4)

    def stand_by():
        with Store.other_lock:
            time.sleep(0.5)

    def job():
        threads = [threading.Thread(target=work, name=f"{work.__name__}-1") for work in (stand_by, compact)]
        for thread in threads:
            thread.start()
        Store.held.wait()
        with Store.lock:
            pass
        for thread in threads:
            thread.join()

    (wait,) = (wait for wait in record(job).waits if wait.frame.name == "job")
    assert (wait.call, wait.holder, wait.held_in.name) == ("Store.lock", "compact", "compact")


def test_a_wait_for_a_socket_names_the_call(record):
    def job():
        near, far = socket.socketpair()
        with near, far:
            threading.Timer(0.3, far.send, [b"x"]).start()
            {}.get(near.recv(1))

    assert [(wait.call, wait.holder) for wait in record(job).waits if wait.frame.name == "job"] == [("near.recv", "")]
