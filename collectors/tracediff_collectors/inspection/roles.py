"""Which of the job's functions are hooks, loggers or progress bars. A stack shows only who called them."""

from __future__ import annotations

import os
import sys
from types import FunctionType
from typing import Any

_MODULE_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
_TENSOR_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")
_BASES = {
    "ProgressBar": "logging.progress_bar",
    "ProgressBarBase": "logging.progress_bar",
    "Logger": "logging.logger",
    "LightningLoggerBase": "logging.logger",
    "Checkpoint": "checkpoint",
    "ModelCheckpoint": "checkpoint",
}
_LIBRARIES = ("torch.", "pytorch_lightning.", "lightning.", "lightning_fabric.", "transformers.", "builtins")


def key(file: str, function: str, line: int) -> str:
    """How a function is named in the table of roles."""
    return f"{os.path.basename(file)}:{function}:{line}"


def of_model(root: Any, roles: dict[str, str]) -> None:
    """Add the hooks on a torch module, its parts and its weights."""
    definitions = sys.modules.get("torch.nn.modules.module")
    if definitions is None or not isinstance(root, definitions.Module):
        return
    tables = [(getattr(definitions, f"_global{name}", None), "hooks.module") for name in _MODULE_HOOKS]
    tables += [(vars(part).get(name), "hooks.module") for part in root.modules() for name in _MODULE_HOOKS]
    tables += [(getattr(weight, name, None), "hooks.tensor") for weight in root.parameters() for name in _TENSOR_HOOKS]
    for table, role in tables:
        for hook in list(table.values()) if table else ():
            hook = getattr(hook, "hook", hook)
            hook = getattr(hook, "func", hook)
            _add(hook if hasattr(hook, "__code__") else type(hook).__call__, role, roles)


def of_plugins(plugins: list[Any], roles: dict[str, str]) -> None:
    """Add the methods of the job's own loggers, progress bars and checkpoint callbacks."""
    for plugin in plugins:
        bases = type(plugin).__mro__
        role = next((_BASES[base.__name__] for base in bases if base.__name__ in _BASES), None)
        for base in bases if role else ():
            for method in vars(base).values():
                if role and isinstance(method, FunctionType):
                    _add(method, role, roles)


def _add(function: Any, role: str, roles: dict[str, str]) -> None:
    function = getattr(function, "__wrapped__", function)
    code = getattr(function, "__code__", None)
    if code is not None and not str(function.__module__).startswith(_LIBRARIES) and len(roles) < 1000:
        roles[key(code.co_filename, code.co_name, code.co_firstlineno)] = role
