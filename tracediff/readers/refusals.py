"""Why a file is not read, and what to do about it."""

import re

from tracediff.readers.source import Source

_SIGNATURES = {
    rb"NVIDIA Tegra Profiler Report": "is an Nsight Systems report. Convert it with `nsys export --type sqlite FILE`.",
    rb"NVR\0": "is an Nsight Compute report, which times kernels one by one and not a run. Record with Nsight Systems.",
    rb"MOJ[\x01-\x09]": "is in Austin's binary MOJO format. Convert it with austin-python's `mojo2austin FILE OUT`.",
    rb"PK\x03\x04": "is a zip archive. Unpack it first.",
    rb"(?s).{257}ustar": "is a tar archive. Unpack it first.",
    # A protocol buffer whose first plane has an optional id, and then a name.
    rb"(?s)\n.{1,5}(?:\x08.{1,10})?\x12.(?:/host:|/device:|Task Environment)": (
        "is an XPlane profile from TensorFlow or JAX. Give the `.trace.json.gz` in its folder, or save the JSON from "
        "`xprof.convert.raw_to_tool_data.xspace_to_tool_data([FILE], 'trace_viewer', {})[0]`."
    ),
}
_SCALENE_KEYS = ("alloc_samples", "n_cpu_percent_python", "max_footprint_mb")
_CONTAINERS = {
    b"BZh9": "compressed with bzip2",
    b"\xfd7zXZ": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\x1f\x8b": "gzipped twice",
}


def known(source: Source) -> str | None:
    """The refusal of a format that is known and not read, but might pass for one that is."""
    if not source.is_json_recording and source.has_key(*_SCALENE_KEYS):
        return (
            "is a Scalene profile. It gives shares of time by line, and nothing converts it to a format that "
            "tracediff reads. Record with `tracediff capture` or py-spy."
        )
    return next((cause for start, cause in _SIGNATURES.items() if re.match(start, source.head)), None)


def unknown(source: Source) -> str:
    """The refusal of a file that no reader recognises."""
    if source.cut_off:
        return "is a gzip file that is cut off or damaged. Copy it again."
    if not source.head.strip():
        return "is empty."
    if source.head.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the file itself. Run `git lfs pull`."
    for start, what in _CONTAINERS.items():
        if source.head.startswith(start):
            return f"is {what}. Unpack it first."
    return (
        "is not in a format that tracediff reads: its own captures, torch.profiler's traces and tables, other Chrome "
        "traces, Nsight Systems' SQLite export, Lightning's profiler reports, py-spy, Austin, pyinstrument, "
        "speedscope, collapsed stacks or cProfile."
    )
