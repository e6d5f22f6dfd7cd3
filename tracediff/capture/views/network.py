"""The view's network: a loopback of its own, and the means to tell that the job wanted something beyond it.

Wherever the machine has a service, on a port or a socket file, the view has a decoy. So an attempt to reach one shows
whatever code made it, and also when the job hides the failure.
"""

import contextlib
import fcntl
import os
import re
import socket
import struct
from collections.abc import Iterator

from .mounts import Tree

_SET_FLAGS, _UP = 0x8914, 0x1
_LISTENING, _ACCEPTS = "0A", "00010000"
_UNIX_KINDS = {"0001": socket.SOCK_STREAM, "0002": socket.SOCK_DGRAM, "0005": socket.SOCK_SEQPACKET}
_SYSTEM_SOCKETS = re.compile(r"(/var)?/run/(nscd|systemd/userdb|nvidia-\w+)/|/var/lib/sss/pipes/nss$")
"""The C library looks up user names through these, and a GPU's driver its daemon. They keep nothing of a job's."""


class Services:
    """What listens on the machine. It must be read before the process leaves the machine's network."""

    def __init__(self) -> None:
        tcp = (row for name in ("tcp", "tcp6") for row in _rows(name)[1:])
        self._ports = {int(row[1].rpartition(":")[2], 16) for row in tcp if row[3] == _LISTENING}
        self._names = {
            " ".join(row[7:]): _UNIX_KINDS[row[4]]
            for row in _rows("unix")[1:]
            if len(row) > 7 and row[7][0] in "/@" and (row[3] == _ACCEPTS or row[4] == "0002")
        }

    def decoys(self, tree: Tree, scratch: str) -> dict[socket.socket, str]:
        """Bring the loopback up, and listen in each service's place. Each decoy comes with its address in words."""
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
        found = {}
        family = socket.AF_INET6 if socket.has_dualstack_ipv6() else socket.AF_INET
        for port in self._ports:
            with contextlib.suppress(OSError):
                decoy = socket.create_server(("", port), family=family, dualstack_ipv6=family == socket.AF_INET6)
                found[decoy] = f"a service on port {port}"
        os.chdir(scratch)  # Its path may be too long for an address.
        for number, (name, kind) in enumerate(self._names.items()):
            with contextlib.suppress(OSError):
                if _SYSTEM_SOCKETS.match(name):
                    tree.share(name)
                    continue
                decoy = socket.socket(socket.AF_UNIX, kind)
                decoy.bind(f"\0{name[1:]}" if name[0] == "@" else f"decoy-{number}")
                if kind != socket.SOCK_DGRAM:
                    decoy.listen()
                if name[0] == "/":
                    tree.share(name, f"decoy-{number}")
                found[decoy] = f"the socket {name}"
        return found


def counters() -> dict[str, int]:
    """The kernel's counts for the view's network, such as `TcpAttemptFails`."""
    rows = _rows("snmp")
    found = {
        names[0].rstrip(":") + name: int(value)
        for names, values in zip(rows[::2], rows[1::2], strict=True)
        for name, value in zip(names[1:], values[1:], strict=True)
    }
    return found | {name: int(value) for name, value in _rows("snmp6")}


def missed(start: dict[str, int], at_the_end: bool) -> Iterator[str]:
    """What the job has tried to reach since the counters stood at `start`, other than a decoy."""
    grown = {name for name, count in counters().items() if count > start.get(name, 0)}
    if grown & {"IpOutNoRoutes", "Ip6OutNoRoutes"}:
        yield "another machine"
    if grown & {"UdpNoPorts", "Udp6NoPorts"}:
        yield "a UDP service, such as a name server"
    # Ranks are refused until the first of them listens. A job that never served itself wanted a forwarded port.
    if at_the_end and "TcpAttemptFails" in grown and "TcpPassiveOpens" not in grown:
        yield "a port of this machine"


def _rows(table: str) -> list[list[str]]:
    try:
        with open(f"/proc/self/net/{table}", "rb") as file:
            return [os.fsdecode(line).split() for line in file]
    except FileNotFoundError:  # A kernel without IPv6.
        return []
