"""Tying a finding to the release of its package."""

import contextlib

from packaging.version import InvalidVersion, Version

from tracediff.compare.packages import package_changes, version_of
from tracediff.compare.sources import Paths
from tracediff.findings.case import Case
from tracediff.findings.culprit import holders
from tracediff.model.results import PackageChange


def change_of(case: Case, node: str, paths: Paths) -> PackageChange | None:
    """The function's package, with its own part of these stacks' time."""
    if not (package := case.frames[node].package):
        return None
    runs, name = (case.baseline.run, case.candidate.run), case.sources.package(node)
    row = next((own for own in package_changes(paths.values(), case.frames, *runs) if own.name == package), None)
    times = (row.baseline, row.candidate, row.delta) if row else (0.0, 0.0, 0.0)
    return PackageChange(name, version_of(runs[0], name), version_of(runs[1], name), *times)


def upgraded_on_the_way(case: Case, paths: Paths) -> PackageChange | None:
    """The innermost package that most of the growth passes through, and that the runs have in different releases."""
    if case.changed("version."):
        for node in reversed(holders(case, paths)):
            if case.sources.has_other_version(node):
                return change_of(case, node, paths)
    return None


def upgrade_advice(case: Case, package: PackageChange | None, *, certain: bool, has_diff: bool) -> str:
    """`certain` says that the source shows the release to be the cause. So does being the only change between runs."""
    old, new = (package.baseline_version, package.candidate_version) if package else (None, None)
    code = case.baseline.run.code
    # A checkout has no release to go back to.
    if not (package and old and new and old != new and code and package.name in code.distributions):
        return ""
    pin = f"`{code.distributions[package.name]}=={old}`"
    if not (certain or is_the_only_change(case, package.name)):
        return f"Other things differ too, so test this by running the candidate with {pin}."
    with contextlib.suppress(InvalidVersion):
        if Version(new) < Version(old):
            return f"Use {pin}: the later release does not have this cost."
    return f"Pin {pin} for now, and report this {'diff' if has_diff else 'comparison'} to its maintainers."


def is_the_only_change(case: Case, package: str) -> bool:
    """Whether the job, the machine and the other packages are the same in both runs."""
    others = (row for row in case.changed("version.", "hardware.", "env.") if None not in (row.baseline, row.candidate))
    return is_same_job(case) and all(row.key == f"version.{package}" for row in others)


def is_same_job(case: Case) -> bool:
    """Whether both runs are known to be the same script with the same arguments."""
    before, after = case.baseline.run, case.candidate.run
    files = {frame.file for frame in case.frames.values() if frame.origin == "script"}
    contents = ([own.content(file) for own in case.sources.stored] for file in files)
    same = [old == new for old, new in contents if old and new]
    return bool(same) and all(same) and before.command[1:] == after.command[1:]
