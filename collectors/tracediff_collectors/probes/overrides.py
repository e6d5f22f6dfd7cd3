"""Changing one of the job's settings without editing its script. Nothing here runs unless `--verify` asks.

Each override that changes something leaves `override.KEY` among the settings, so that one which never took effect is
not mistaken for advice that did not help.
"""

from __future__ import annotations

import functools
import inspect
from typing import TYPE_CHECKING, Any, Callable

if TYPE_CHECKING:
    from tracediff_collectors.patching import Function, Patches
    from tracediff_collectors.probes.job import Job

PREFIX = "override."


class _Override:
    def __init__(self, job: Job, patches: Patches, key: str, value: Any) -> None:
        self.job = job
        self.patches = patches
        self.key = key
        self.name = key.partition(".")[2]
        self.value = value

    def applied(self) -> None:
        self.job.notes.settings[PREFIX + self.key] = self.value

    def wrap(self, module: str, owner: str | None, function: str, call: Function) -> None:
        """Once `module` is imported, have `call(original, ...)` stand in for one of its functions."""

        def make(original: Function) -> Function:
            return lambda *args, **kwargs: call(original, *args, **kwargs)

        def attach(found: Any) -> None:
            self.patches.wrap(getattr(found, owner) if owner else found, function, make)

        self.patches.after_import(module, attach)


def attach(job: Job, patches: Patches, overrides: dict[str, Any]) -> None:
    """Arrange for each of the overrides. They have patches of their own, since they outlast the recording."""
    for key, value in overrides.items():
        if key in _SETTERS:
            _SETTERS[key](_Override(job, patches, key, value))


def _lightning_trainer(override: _Override) -> None:
    def init(original: Function, /, *args: Any, **kwargs: Any) -> None:
        kwargs[override.name] = override.value
        if override.name == "enable_progress_bar" and not override.value and kwargs.get("callbacks"):
            # Lightning refuses a bar among the callbacks when bars are off.
            given = kwargs["callbacks"] if isinstance(kwargs["callbacks"], (list, tuple)) else [kwargs["callbacks"]]
            kwargs["callbacks"] = [callback for callback in given if not _is_progress_bar(callback)]
        original(*args, **kwargs)
        override.applied()

    for package in ("pytorch_lightning", "lightning.pytorch"):
        override.wrap(f"{package}.trainer.trainer", "Trainer", "__init__", init)


def _is_progress_bar(callback: Any) -> bool:
    return any(base.__name__ in ("ProgressBar", "ProgressBarBase") for base in type(callback).__mro__)


def _training_arguments(override: _Override) -> None:
    def post_init(original: Function, arguments: Any) -> None:
        # Afterwards, since `eval_steps` takes its default from `logging_steps`, and only one setting may change.
        original(arguments)
        vars(arguments)[override.name] = override.value
        override.applied()

    override.wrap("transformers.training_args", "TrainingArguments", "__post_init__", post_init)


def _keyword(module: str, owner: str, function: str, override: _Override) -> None:
    def call(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        override.applied()
        return original(*args, **{**kwargs, override.name: override.value})

    override.wrap(module, owner, function, call)


def _data_loader(override: _Override) -> None:
    def init(original: Function, loader: Any, /, *args: Any, **kwargs: Any) -> None:
        original(loader, *args, **kwargs)
        if not loader.num_workers:
            return
        if override.name == "start_method":
            loader.multiprocessing_context = override.value
        else:
            vars(loader)[override.name] = override.value  # A finished DataLoader refuses some assignments.
        if not loader.num_workers:
            # These are errors without workers, and Lightning builds the loader again from its attributes.
            loader.multiprocessing_context = None
            defaults = inspect.signature(original).parameters
            for name in ("persistent_workers", "prefetch_factor", "timeout"):
                vars(loader)[name] = defaults[name].default
        override.applied()

    override.wrap("torch.utils.data.dataloader", "DataLoader", "__init__", init)


def _padding(override: _Override) -> None:
    def choose(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        # Every way to pad goes through here: a call of the tokenizer, `pad`, and the collators.
        strategy, *rest = original(*args, **kwargs)
        if strategy.value == "max_length":
            strategy = type(strategy)(override.value)
            override.applied()
        return (strategy, *rest)

    owner = "transformers.tokenization_utils_base", "PreTrainedTokenizerBase"
    override.wrap(*owner, "_get_padding_truncation_strategies", choose)


def _anomaly_mode(override: _Override) -> None:
    def set_enabled(original: Function, _enabled: bool, /, *args: Any, **kwargs: Any) -> None:
        original(override.value, *args, **kwargs)
        override.applied()

    override.wrap("torch", None, "set_anomaly_enabled", set_enabled)


def _threads(override: _Override) -> None:
    def set_count(original: Function, count: int) -> None:
        # A DataLoader worker gives itself one thread, whatever the loop has.
        original(count if override.job.notes.facts["role"] == "worker" else override.value)
        override.applied()

    override.wrap("torch", None, "set_num_threads", set_count)
    override.patches.after_import("torch", lambda torch: torch.set_num_threads(override.value))


_SETTERS: dict[str, Callable[[_Override], None]] = {
    "dataloader.num_workers": _data_loader,
    "dataloader.persistent_workers": _data_loader,
    "dataloader.start_method": _data_loader,
    "pipeline.batch_size": functools.partial(_keyword, "transformers.pipelines.base", "Pipeline", "__call__"),
    "tokenizer.padding": _padding,
    "torch.anomaly_mode": _anomaly_mode,
    "torch.num_threads": _threads,
    "tqdm.disable": functools.partial(_keyword, "tqdm.std", "tqdm", "__init__"),
    "trainer.enable_progress_bar": _lightning_trainer,
    "trainer.log_every_n_steps": _lightning_trainer,
    "training_arguments.disable_tqdm": _training_arguments,
    "training_arguments.logging_steps": _training_arguments,
}
