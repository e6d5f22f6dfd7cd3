"""A job in a view sees the machine's files, changes none of them, and reaches nothing outside unnoticed."""

import os
import pathlib
import select
import shutil
import socket
import subprocess
import sys
import tempfile
import textwrap

import pytest

from run.contests import needs_views
from tracediff.capture.views.view import Start, View, ViewError, why_unavailable

pytestmark = needs_views


def in_view(folder, script, shared=()):
    """What the script prints."""
    (bytecode := folder / "bytecode").mkdir(exist_ok=True)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    with (folder / "output").open("w+b") as output:
        start = Start([sys.executable, "-c", textwrap.dedent(script)], environment, folder, output=output)
        view = View(start, shared, bytecode)
        try:
            view.go()
            while view.poll() is None:
                select.select([view], [], [])
        finally:
            view.close()
    return (folder / "output").read_text().strip()


CHANGING_FILES = """
    import os, shutil
    print(open("kept/data").read(), os.getuid())
    open("kept/data", "a").write(" and more")
    shutil.move("kept", "moved")
    open("shared/new", "w").write(open("moved/data").read())
"""


def test_writes_are_seen_inside_and_nowhere_else_but_in_shared_folders(tmp_path):
    for name in ("kept", "shared"):
        (tmp_path / name).mkdir()
    (tmp_path / "kept/data").write_text("old")
    assert in_view(tmp_path, CHANGING_FILES, [tmp_path / "shared"]) == f"old {os.getuid()}"
    assert [(tmp_path / name).read_text() for name in ("kept/data", "shared/new")] == ["old", "old and more"]
    assert not (tmp_path / "moved").exists()


@pytest.fixture
def lone_folder():
    """A mount under a folder with very many entries, as pytest's own comes to have, is read-only in a view."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        yield pathlib.Path(folder)


@pytest.mark.skipif(not shutil.which("unshare"), reason="needs unshare")
def test_without_privilege_a_second_disk_is_covered_too_and_the_job_keeps_its_id(lone_folder):
    (lone_folder / "disk").mkdir()
    script = "import os; open('disk/data', 'a').write('new'); print(open('disk/data').read(), os.getuid())"
    inner = f"from capture.views.test_view import *; import pathlib; print(in_view(pathlib.Path.cwd(), {script!r}))"
    shell = 'mount -t tmpfs x disk; printf old > disk/data; unshare -U --map-user=77 --map-group=77 "$@"; cat disk/data'
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    words = ["unshare", "-Urm", "sh", "-c", shell, "sh", sys.executable, "-c", inner]
    done = subprocess.run(words, cwd=lone_folder, env=environment, capture_output=True, text=True)
    assert done.stdout == "oldnew 77\nold", done.stderr


@pytest.mark.parametrize("kind", ["port", "socket file", "abstract socket", "datagrams"])
def test_a_hidden_attempt_to_reach_a_service_shows_and_does_not_reach_it(tmp_path, kind):
    family, manner, address = {
        "port": (socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
        "socket file": (socket.AF_UNIX, socket.SOCK_STREAM, str(tmp_path / "s")),
        "abstract socket": (socket.AF_UNIX, socket.SOCK_STREAM, f"\0tracediff-test-{os.getpid()}"),
        "datagrams": (socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
    }[kind]
    with socket.socket(family, manner) as service:
        service.bind(address)
        if manner == socket.SOCK_STREAM:
            service.listen()
        script = f"""
            import socket
            client = socket.socket({family.value}, {manner.value})
            client.connect_ex({service.getsockname()!r}) or client.send(b"x")
        """
        with pytest.raises(ViewError, match="it reaches for"):
            in_view(tmp_path, script)
        assert select.select([service], [], [], 0)[0] == []


def test_a_job_may_serve_itself_even_after_a_refusal(tmp_path):
    script = """
        import socket
        server = socket.socket()
        server.bind(("127.0.0.1", 0))
        print(bool(socket.socket().connect_ex(server.getsockname())))
        server.listen()
        print(socket.socket().connect_ex(server.getsockname()))
    """
    assert in_view(tmp_path, script) == "True\n0"


def test_a_job_sees_no_other_process_and_its_daemons_end_with_the_view(tmp_path):
    script = f"""
        import os, subprocess
        subprocess.Popen(["sleep", "987.654"], start_new_session=True)
        print(os.path.exists("/proc/{os.getpid()}"))
    """
    assert in_view(tmp_path, script) == "False"
    assert subprocess.run(["pgrep", "-fx", "sleep 987.654"]).returncode == 1


def test_bytecode_is_kept_for_the_next_view_and_nothing_else_is(tmp_path):
    (tmp_path / "helper.py").write_text("")
    script = "import os; print(os.path.exists('__pycache__'), os.path.exists('x')); import helper; open('x', 'w')"
    assert [in_view(tmp_path, script) for _ in range(2)] == ["False False", "True False"]
    assert not (tmp_path / "__pycache__").exists()


@pytest.mark.skipif(not shutil.which("unshare"), reason="needs unshare")
def test_where_namespaces_are_refused_the_reason_is_given():
    refusing = 'for kind in user mnt net; do echo 0 > /proc/sys/user/max_${kind}_namespaces; done; exec "$@"'
    code = f"from {why_unavailable.__module__} import why_unavailable; print(why_unavailable())"
    words = ["unshare", "-Ur", "sh", "-c", refusing, "sh", sys.executable, "-c", code]
    assert "gives no private view" in subprocess.run(words, capture_output=True, text=True).stdout
