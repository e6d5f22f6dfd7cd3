"""Giving a recorded setting another value. The tables say where each family of settings is set."""

from __future__ import annotations

import functools
import inspect
import re
from typing import TYPE_CHECKING, Any

from tracediff_collectors.undoing.undoing import LIGHTNING_TRAINERS, Undoing

if TYPE_CHECKING:
    from tracediff_collectors.patching import Function

_TAKEN_BY = {
    "dataloader": ["torch.utils.data.dataloader:DataLoader.__init__"],
    "generate": ["transformers.generation.utils:GenerationMixin.generate"],
    "model": ["transformers.modeling_utils:PreTrainedModel.__init__"],
    "pipeline": ["transformers.pipelines.base:Pipeline.__call__"],
    "tokenizer": ["transformers.tokenization_utils_base:PreTrainedTokenizerBase._get_padding_truncation_strategies"],
    "tqdm": ["tqdm.std:tqdm.__init__"],
    "trainer": LIGHTNING_TRAINERS,
    "training_arguments": ["transformers.training_args:TrainingArguments.__init__"],
}
"""The setting `family.name` is the argument `name` of these functions."""
_SWITCHES = {
    "torch.anomaly_mode": "torch:set_anomaly_enabled",
    "torch.deterministic": "torch:use_deterministic_algorithms",
    "torch.grad_enabled": "torch:_C._set_grad_enabled",
    "torch.num_threads": "torch:set_num_threads",
}
"""These settings are the first argument of a function that sets them for the whole process."""
_UNRECORDED = {"tokenizer.padding": "max_length"}
"""No capture records these, and this is the value that is worth replacing."""
_BACKENDS = "torch.backends."
_OF_THE_CONFIG = ("attn_implementation", "output_attentions", "output_hidden_states")
_READINGS = ("callbacks", "class", "loggers", "metrics", "strategy")
"""These list classes, and no argument takes such a list."""


def can_force(key: str, wanted: Any) -> bool:
    """Whether an experiment can give the setting this value."""
    family, _, name = key.partition(".")
    if family in _TAKEN_BY:
        return name in _OF_THE_CONFIG if family == "model" else name not in _READINGS
    return key in _SWITCHES or key.startswith(_BACKENDS) or (key == "torch.autocast" and wanted is None)


def force(undoing: Undoing, current: Any, wanted: Any) -> None:
    """Wherever the job gives the setting `undoing.name` the value `current`, it gets `wanted`."""
    key = undoing.name
    family, _, name = key.partition(".")
    current = _UNRECORDED.get(key, current)
    if key in _SWITCHES:
        _hold_switch(undoing, _SWITCHES[key], wanted)
    elif key.startswith(_BACKENDS):
        undoing.patches.after_import("torch", functools.partial(_hold_attribute, undoing, wanted))
    elif key == "torch.autocast":
        _force_argument(undoing, "torch.amp.autocast_mode:autocast.__init__", "enabled", False)
    elif family == "model":
        undoing.intercept(_TAKEN_BY[family][0], functools.partial(_with_config, undoing, name, wanted))
    else:
        for target in _TAKEN_BY[family]:
            _force_argument(
                undoing, target, "multiprocessing_context" if name == "start_method" else name, wanted, current
            )


def _force_argument(undoing: Undoing, target: str, name: str, wanted: Any, current: Any = None) -> None:
    """Pass `wanted` as the argument `name`. A call that gives a value other than `current` is for something else."""

    def call(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        places = _positional_names(original)[: len(args)]
        given = args[places.index(name)] if name in places else kwargs.get(name, current)
        if current is not None and given != current and (type(given) is type(current) or given is False):
            return original(*args, **kwargs)
        undoing.acted()
        if name in places:
            args = (*args[: places.index(name)], wanted, *args[places.index(name) + 1 :])
        else:
            kwargs[name] = wanted
        return _without_conflicts(original, args, kwargs, name)

    undoing.intercept(target, call)


def _without_conflicts(original: Function, args: tuple[Any, ...], kwargs: dict[str, Any], forced: str) -> Any:
    """Build an object without the options that it refuses, as a DataLoader with no workers does `persistent_workers`.

    The forced one goes last, for an object that it does not apply to.
    """
    while True:
        try:
            return original(*args, **kwargs)
        except ValueError as error:
            words = re.findall(r"\w+", str(error)) if original.__name__ == "__init__" else ()
            refused = [name for name in kwargs if name in words and isinstance(kwargs[name], (int, float, str))]
            if not refused:
                raise
            del kwargs[min(refused, key=lambda name: name == forced)]


def _positional_names(function: Function) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [parameter.name for parameter in parameters if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD]


def _with_config(undoing: Undoing, name: str, wanted: Any, original: Function, /, *args: Any, **kwargs: Any) -> None:
    config = args[1] if len(args) > 1 else kwargs["config"]
    setattr(config, f"_{name}" if hasattr(config, f"_{name}") else name, wanted)
    undoing.acted()
    original(*args, **kwargs)


def _hold_switch(undoing: Undoing, target: str, wanted: Any) -> None:
    def call(original: Function, value: Any, /, *args: Any, **kwargs: Any) -> None:
        # A DataLoader's worker sets its own count of threads, whatever the loop has.
        original(value if undoing.job.notes.facts["role"] == "worker" else wanted, *args, **kwargs)
        undoing.acted()

    module, _, path = target.partition(":")
    undoing.intercept(target, call)
    undoing.patches.after_import(module, lambda found: functools.reduce(getattr, path.split("."), found)(wanted))


def _hold_attribute(undoing: Undoing, wanted: Any, torch: Any) -> None:
    _, *owners, name = undoing.name.split(".")
    owner = functools.reduce(getattr, owners, torch)

    def make(original: Function) -> Function:
        return lambda target, key, value: original(target, key, wanted if target is owner and key == name else value)

    undoing.patches.wrap(type(owner), "__setattr__", make)
    setattr(owner, name, wanted)
    undoing.acted()
