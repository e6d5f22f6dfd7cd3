import os
import sys

import pytest

from bisection.wheels import JOB, make_environment, write_index


@pytest.fixture(scope="session")
def index(tmp_path_factory):
    folder = tmp_path_factory.mktemp("index")
    write_index(folder)
    return folder


@pytest.fixture
def python(index, tmp_path, monkeypatch):
    """That of the user's environment. The installers know no index but ours, and the job is in the current folder."""
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    variables = {
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_INDEX_URL": index.as_uri(),
        "UV_NO_CONFIG": "1",
        "UV_DEFAULT_INDEX": index.as_uri(),
        "UV_CACHE_DIR": tmp_path / "uv",
        "TRACEDIFF_CACHE": tmp_path / "cache",
        "PATH": os.pathsep.join((os.path.dirname(sys.executable), os.environ["PATH"])),
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    (tmp_path / "work").mkdir()
    (tmp_path / "work/job.py").write_text(JOB)
    monkeypatch.chdir(tmp_path / "work")
    return make_environment(tmp_path / "own", pace="1.0", helper="1.0", torch="1.0")
