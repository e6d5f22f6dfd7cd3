"""The process that makes a view, starts the job in it, and takes both away when the launcher hangs up or dies.

It reads one order, and answers with a line of JSON for each event: `ready` or `refused`, then after the word to go,
`not_started` or `ended`, and at any time `outside`, which says why the view will not do for this job.
"""

import contextlib
import json
import os
import resource
import select
import shutil
import signal
import socket
import subprocess
from typing import Any, TypedDict

from . import kernel, mounts, network

_LOOK_SECONDS = 0.2
_LEAST_FREE_BYTES = 1 << 30
"""Others may need the scratch disk, so the job must leave this much, or half of what was free."""


class Order(TypedDict):
    """What to run, and in what view."""

    words: list[str]
    environment: dict[str, str]
    folder: str
    scratch: str
    shared: list[str]
    """The folders in which the job writes for the launcher."""
    in_use: list[str]
    """The folders in which it is likely to write for itself."""
    bytecode: str
    """The folder that keeps `.pyc` files from one view to the next."""


def main(descriptor: int) -> None:
    """Serve the launcher at the other end of this socket."""
    line = socket.socket(fileno=descriptor)
    line.set_inheritable(False)
    order: Order = json.loads(line.makefile("rb").readline())
    try:
        services = network.Services()
        privileged = _leave_the_machine()
        if child := os.fork():
            os.waitpid(child, 0)
        else:
            _be_the_first_process(line, order, services, privileged)
    except OSError as error:
        _tell(line, refused=error.strerror or str(error))
    finally:
        os.chdir("/")
        shutil.rmtree(order["scratch"], ignore_errors=True)


def _leave_the_machine() -> bool:
    """Returns whether this process has privilege. If not, a user namespace lends some, and the job keeps its ids."""
    flags, user, group = kernel.NEW_PIDS | kernel.NEW_NETWORK | kernel.NEW_IPC, os.geteuid(), os.getegid()
    with contextlib.suppress(PermissionError):
        kernel.unshare(flags)
        with open("/proc/self/uid_map") as users:
            return users.read().split() == ["0", "0", str(2**32 - 1)]
    kernel.unshare(flags | kernel.NEW_USERS)
    for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)
    return False


def _be_the_first_process(line: socket.socket, order: Order, services: network.Services, privileged: bool) -> None:
    """When this process ends, the kernel kills every other in the view, stopped or not."""
    try:
        kernel.unshare(kernel.NEW_MOUNTS)
        tree = mounts.Tree(order["scratch"], privileged)
        tree.build(order["in_use"], order["bytecode"])
        decoys = services.decoys(tree, order["scratch"])
        for folder in order["shared"]:
            tree.share(folder)
        layers = tree.layers()
        bytecode, scratch = map(mounts.lasting_path, (order["bytecode"], order["scratch"]))
        kernel.change_root(tree.root)
        _tell(line, ready=True)
        if line.recv(1):
            _supervise(line, order, decoys, scratch)
            with contextlib.suppress(ProcessLookupError):
                os.kill(-1, signal.SIGKILL)
            mounts.keep_bytecode(layers, bytecode)
    except OSError as error:
        _tell(line, refused=error.strerror or str(error))
    finally:
        os._exit(0)


def _supervise(line: socket.socket, order: Order, decoys: dict[socket.socket, str], scratch: str) -> None:
    """Run the job, and report on it until the launcher hangs up."""
    deaths, bell = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(bell, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    start, least_free = network.counters(), min(_LEAST_FREE_BYTES, shutil.disk_usage(scratch).free // 2)
    try:
        job = subprocess.Popen(order["words"], env=order["environment"], cwd=order["folder"], process_group=0)
    except OSError as error:
        _tell(line, not_started=[error.errno, error.strerror])
        return
    waiting, by_descriptor = select.poll(), {decoy.fileno(): address for decoy, address in decoys.items()}
    for descriptor in (line.fileno(), deaths, *by_descriptor):
        waiting.register(descriptor, select.POLLIN)
    while line.fileno() not in (ready := dict(waiting.poll(1000 * _LOOK_SECONDS))):
        if deaths in ready:
            os.read(deaths, 4096)
        status = _reap(job.pid)
        touched = [by_descriptor[descriptor] for descriptor, _ in waiting.poll(0) if descriptor in by_descriptor]
        reasons = [f"it reaches for {what}" for what in (*touched, *network.missed(start, status is not None))]
        if shutil.disk_usage(scratch).free < least_free:
            reasons.append(f"it writes more than {os.path.dirname(order['scratch'])} has room for")
        if reasons:
            _tell(line, outside=reasons[0])
            return
        if status is not None:
            usage = resource.getrusage(resource.RUSAGE_CHILDREN)
            _tell(line, ended=status, pid=job.pid, cpu_seconds=usage.ru_utime + usage.ru_stime)


def _reap(wanted: int) -> int | None:
    """Wait for every child that has ended, orphans included. Returns the status of `wanted`, if it is among them."""
    found = None
    with contextlib.suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == wanted:
                found = os.waitstatus_to_exitcode(ended[1])
    return found


def _tell(line: socket.socket, **event: Any) -> None:
    with contextlib.suppress(OSError):
        line.sendall(json.dumps(event).encode() + b"\n")
