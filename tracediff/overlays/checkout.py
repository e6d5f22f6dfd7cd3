"""Checking out a commit in a folder of ours, whole. The user's repository is only read."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from tracediff.model.errors import TracediffError
from tracediff.overlays.installers import NotInstallableError

_LOCATING = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
"""Set within a git hook, these would turn our checkout on the user's own tree."""
_FETCHING = ("remote.", "http.", "credential.", "url.", "core.sshcommand", "protocol.")
_SUBMODULE_MODE = "160000"


def git(folder: Path, *words: str, settings: Sequence[tuple[str, str]] = ()) -> str:
    """Run git in `folder`, and return its output. `settings` go by the environment, since they may hold credentials."""
    variables = {name: value for name, value in os.environ.items() if name not in _LOCATING}
    for index, (key, value) in enumerate(settings, int(variables.get("GIT_CONFIG_COUNT") or 0)):
        variables |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
        variables["GIT_CONFIG_COUNT"] = str(index + 1)
    try:
        done = subprocess.run(
            ["git", "-C", str(folder), *words], env=variables, stdin=subprocess.DEVNULL, capture_output=True
        )
    except OSError as error:
        raise TracediffError(f"Cannot run git: {error.strerror}.") from error
    if done.returncode:
        raise TracediffError(f"git failed in {folder}: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout.decode(errors="replace")


def commit_of(repository: Path, revision: str) -> str:
    """The full id of a branch, a tag or any other name for a commit."""
    try:
        return git(repository, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}").strip()
    except TracediffError as error:
        raise TracediffError(f"`{revision}` is not a commit of {repository}.") from error


def check_out(repository: Path, commit: str, folder: Path) -> None:
    """Fill the empty `folder`, with those submodules too that the user has checked out."""
    # A clone that borrows the objects, since `git worktree add` would write in the user's .git.
    git(folder, "clone", "--quiet", "--shared", "--no-checkout", "--origin", "borrowed", str(repository), ".")
    # From a shallow repository, such as CI makes, git copies only the branches and borrows nothing.
    objects = repository / git(repository, "rev-parse", "--git-path", "objects").rstrip("\n")
    (folder / ".git/objects/info/alternates").write_bytes(os.fsencode(objects.absolute()) + b"\n")
    try:
        git(folder, "checkout", "--quiet", "--detach", commit, settings=_fetch_settings(repository))
    except TracediffError as error:
        raise NotInstallableError(str(error)) from error
    # git reports success even when it could not read a file's content.
    if missing := git(folder, "ls-files", "--deleted").splitlines():
        raise NotInstallableError(
            f"{repository} lacks {len(missing)} of the files of {commit[:10]}, such as {missing[0]}, and they could "
            "not be fetched. Use a full clone."
        )
    for entry in filter(None, git(folder, "ls-files", "--stage", "-z").split("\0")):
        details, _, path = entry.partition("\t")
        mode, pinned, _ = details.split()
        if mode == _SUBMODULE_MODE and (repository / path / ".git").exists():
            check_out(repository / path, pinned, folder / path)


def _fetch_settings(repository: Path) -> list[tuple[str, str]]:
    """A partial clone fetches files as they are needed. With its remotes, ours does the same for itself."""
    entries = (entry.partition("\n") for entry in git(repository, "config", "--local", "--list", "-z").split("\0"))
    return [
        (key, str(repository / value) if key.endswith(".url") and value.startswith(".") else value)
        for key, _, value in entries
        if key.startswith(_FETCHING)
    ]
