"""Time by package, beside each package's versions."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from tracediff.model.frames import Frame
from tracediff.model.results import CallPath, PackageChange
from tracediff.model.run import Run

SCRIPT, OTHER = "(script)", "(other)"


def version_of(run: Run, package: str) -> str | None:
    """By the package's import name."""
    version = run.settings.get(f"version.{package}")
    return None if version is None else str(version)


def package_changes(
    paths: Iterable[CallPath], frames: Mapping[str, Frame], baseline: Run, candidate: Run
) -> tuple[PackageChange, ...]:
    """Largest change first."""
    times: defaultdict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
    for path in paths:
        if path.baseline or path.candidate:
            owners = (
                frames[node] for node in reversed(path.nodes) if frames[node].package or frames[node].origin == "script"
            )
            own = times[next((frame.package or SCRIPT for frame in owners), OTHER)]
            own[0] += path.baseline
            own[1] += path.candidate
    rows = (
        PackageChange(name, version_of(baseline, name), version_of(candidate, name), before, after, after - before)
        for name, (before, after) in times.items()
    )
    return tuple(sorted(rows, key=lambda row: (-abs(row.delta), row.name)))
