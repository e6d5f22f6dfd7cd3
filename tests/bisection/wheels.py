"""An index of small wheels in a folder, and environments that have some of them. Their work is to sleep."""

import venv
import zipfile
from dataclasses import dataclass
from pathlib import Path

JOB = """
import importlib, sys, time
slept = []
if not (collectors := sys.modules.get("tracediff_collectors")):
    time.sleep = slept.append
modules = [importlib.import_module(name) for name in sys.argv[1:]]
for _ in range(8):
    collectors and collectors.step()
    for module in modules:
        module.work()
print(sum(slept))
"""
"""Unless it is being recorded, it only says how long it would have slept."""
BYSTANDERS = [f"idle{letter}" for letter in "abcdefghijk"]


def sleeping(milliseconds):
    return f"import time\n\ndef work():\n    time.sleep({milliseconds} / 1000)\n"


@dataclass(frozen=True)
class Release:
    name: str
    version: str
    source: str = "def work():\n    pass\n"
    requires: tuple = ()
    yanked: bool = False

    @property
    def files(self):
        info = f"{self.name}-{self.version}.dist-info"
        needs = "License: MIT\n" + "".join(f"Requires-Dist: {need}\n" for need in self.requires)
        files = {
            f"{self.name}/__init__.py": f"{self.source}\n__version__ = '{self.version}'\n",
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {self.name}\nVersion: {self.version}\n{needs}",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        return files | {f"{info}/RECORD": "".join(f"{name},,\n" for name in [*files, f"{info}/RECORD"])}


_HELPED = "import helper\n\ndef work():\n    helper.work()\n"
_TOUCHY = "import time, flag\n\ndef work():\n    time.sleep(0.03 if flag.__version__ == '2.0' else 0)\n"
RELEASES = [
    Release("pace", "1.0", sleeping(10)),
    Release("pace", "1.1", sleeping(10)),
    Release("pace", "1.2", sleeping(10), ("nowhere",)),
    Release("pace", "1.3", "raise RuntimeError('a broken release')\n"),
    Release("pace", "1.4", sleeping(25)),
    Release("pace", "1.4.1", sleeping(25), yanked=True),
    Release("pace", "1.5rc1", sleeping(25)),
    Release("pace", "1.5", sleeping(25)),
    Release("pace", "1.6", sleeping(100)),
    Release("pace", "2.0", _HELPED, ("helper>=1", "torch")),
    Release("pace", "2.1", _HELPED, ("helper>=2", "torch>=2")),
    Release("mended", "1.0", sleeping(120)),
    Release("mended", "1.1", sleeping(120)),
    Release("mended", "1.2", sleeping(4)),
    Release("helper", "1.0", sleeping(10)),
    Release("helper", "2.0", sleeping(40), ("torch",)),
    Release("torch", "1.0"),
    Release("torch", "2.0"),
    Release("touchy", "1.0"),
    Release("touchy", "2.0", _TOUCHY),
    *(Release(name, version) for name in ("flag", *BYSTANDERS) for version in ("1.0", "2.0")),
]


def write_index(folder, releases=RELEASES):
    for release in releases:
        path = folder / release.name / f"{release.name}-{release.version}-py3-none-any.whl"
        path.parent.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(path, "w") as wheel:
            for name, text in release.files.items():
                wheel.writestr(name, text)
        yanked = ' data-yanked="a mistake"' * release.yanked
        with path.with_name("index.html").open("a") as page:
            page.write(f'<a href="{path.name}"{yanked}>{path.name}</a>\n')


def make_environment(folder, **versions):
    """Returns its Python. It has no pip."""
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/*/site-packages")
    for release in RELEASES:
        for name, text in release.files.items() if versions.get(release.name) == release.version else ():
            (site / name).parent.mkdir(exist_ok=True)
            (site / name).write_text(text)
    return str(folder / "bin/python")


def contents(folder):
    """Without bytecode, which any run of Python writes, and the empty file by which uv locks an environment."""
    paths = (path for path in Path(folder).rglob("*") if path.is_file() and not path.is_symlink())
    return {path: path.read_bytes() for path in paths if path.suffix != ".pyc" and path.name != ".lock"}
