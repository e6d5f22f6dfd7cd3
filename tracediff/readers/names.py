"""Turning other tools' names into frames that match between runs and machines."""

import re
from dataclasses import replace

from tracediff.model.frames import Frame, python_frame

_LIBRARIES = frozenset(
    """PIL accelerate aiohttp albumentations apex click composer cv2 dask datasets deepspeed diffusers distributed
    einops fastai filelock fsspec google h5py huggingface_hub hydra ignite jax keras lightning lightning_fabric
    lightning_utilities matplotlib mlflow mxnet numba numpy omegaconf optree pandas peft pyarrow pytorch_lightning ray
    requests rich safetensors scipy sentence_transformers sklearn sympy tensorboard tensorboardX tensorflow timm
    tokenizers torch torchaudio torchdata torchmetrics torchrec torchvision tqdm transformers triton trl urllib3 vllm
    wandb xformers yaml""".split()  # noqa: SIM905
)
"""py-spy and Kineto cut `site-packages` off, which leaves only a package's name to tell it from the user's code."""

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+|\+0x[0-9a-fA-F]+")
_HASH = re.compile(r"\b(?=[a-z]*\d)[a-z0-9]{32,}\b")
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/|\.\./")
_CHECKOUT = re.compile(r".*/(?:src|pytorch)/((\w+)/.+)")
_LOCATED = re.compile(r"(?P<name>.+?) \((?P<file>[^()]*(?:\([^()]*\)[^()]*)*?)(?::(?P<line>\d{1,9}))?\)")
_MAX_NAME_CHARS = 2000


def printable(name: str) -> str:
    """The name without control characters, cut to a length that no real one reaches."""
    return _CONTROL.sub("", name[:_MAX_NAME_CHARS])


def stable(name: str) -> str:
    """The name without the addresses and hashes that change from run to run."""
    return _HASH.sub("*", _ADDRESS.sub("", printable(name)))


def source_frame(name: str, path: str, line: int = 0) -> Frame:
    """The frame of a function whose path may be whole or already shortened."""
    frame = python_frame(stable(name), stable(path.replace("\\", "/")).removeprefix("./"), min(max(line, 0), 1 << 31))
    if frame.origin != "script":
        return frame
    if not _ABSOLUTE.match(frame.file):
        package, slash, _ = frame.file.partition("/")
        return replace(frame, origin="library") if slash and package in _LIBRARIES else frame
    if (found := _CHECKOUT.fullmatch(frame.file)) and found[2] in _LIBRARIES:
        return replace(frame, file=found[1], origin="library")
    # The import root is unknown, and two checkouts of one project must still match.
    parts = frame.file.split("/")
    return replace(frame, file="/".join(parts[-2:] if parts[-1] == "__init__.py" else parts[-1:]))


def labelled_frame(label: str) -> Frame:
    """The frame for `function (file:line)`, or for a bare name."""
    found = _LOCATED.fullmatch(printable(label))
    if found and (found["line"] or "." in found["file"]):
        return source_frame(found["name"], found["file"], int(found["line"] or 0))
    return Frame(stable(label))
