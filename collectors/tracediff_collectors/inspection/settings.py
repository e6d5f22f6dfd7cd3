"""Library settings that bear on speed. Only numbers, flags and names from fixed lists are read, never free text."""

from __future__ import annotations

import enum
import operator
import sys
from typing import Any, Iterable, Iterator

from tracediff_collectors.inputs import first_array
from tracediff_collectors.inspection import roles
from tracediff_collectors.inspection.variables import variables_of

_LOADER = "batch_size num_workers persistent_workers pin_memory prefetch_factor drop_last in_order os_cache"
_BACKENDS = "cudnn.enabled cudnn.benchmark cudnn.deterministic mkldnn.enabled"
_TF32 = {"cudnn.allow_tf32": "cudnn.conv.fp32_precision", "cuda.matmul.allow_tf32": "cuda.matmul.fp32_precision"}
"""Each flag, and what replaces it from torch 2.9 on. Once that has been set, reading the flag raises an error."""
_LIGHTNING = """
    accumulate_grad_batches check_val_every_n_epoch gradient_clip_val log_every_n_steps precision val_check_interval
    num_sanity_val_steps reload_dataloaders_every_n_epochs track_grad_norm _detect_anomaly barebones
"""
_TRAINING_ARGUMENTS = """
    per_device_train_batch_size gradient_accumulation_steps gradient_checkpointing max_grad_norm logging_steps
    logging_strategy logging_nan_inf_filter eval_strategy evaluation_strategy eval_steps save_strategy save_steps
    disable_tqdm fp16 bf16 tf32 optim torch_compile skip_memory_metrics group_by_length torch_empty_cache_steps
    include_num_input_tokens_seen train_sampling_strategy
"""
_GENERATION = "use_cache num_beams do_sample top_k top_p max_new_tokens cache_implementation no_repeat_ngram_size"
_MODEL = "_attn_implementation output_attentions output_hidden_states"


def of_loader(loader: Any) -> dict[str, Any]:
    """A DataLoader's or an FFCV Loader's arguments."""
    found = _scalars("dataloader", loader, _LOADER)
    found["dataloader.class"] = f"{type(loader).__module__.partition('.')[0]}.{type(loader).__name__}"
    if found.get("dataloader.num_workers") and hasattr(loader, "multiprocessing_context"):
        context = loader.multiprocessing_context or sys.modules["multiprocessing"]
        found["dataloader.start_method"] = context.get_start_method(allow_none=True)
    return found


def of_torch() -> dict[str, Any]:
    """Modes, threads and backend flags."""
    torch = sys.modules.get("torch")
    if torch is None:
        return {}
    found = {
        "torch.grad_enabled": torch.is_grad_enabled(),
        "torch.inference_mode": getattr(torch, "is_inference_mode_enabled", bool)(),
        "torch.anomaly_mode": torch.is_anomaly_enabled(),
        "torch.num_threads": torch.get_num_threads(),
        "torch.deterministic": getattr(torch, "are_deterministic_algorithms_enabled", bool)(),
        "torch.autocast": _autocast(torch),
    }
    for path in (*_BACKENDS.split(), *_TF32):
        precision = _backend(torch, _TF32[path]) if path in _TF32 else None
        if (value := precision == "tf32" if precision else _backend(torch, path)) is not None:
            found[f"torch.backends.{path}"] = value
    if torch.cuda.is_initialized():
        found["version.cuda"] = torch.version.cuda
    return found


def _backend(torch: Any, path: str) -> Any:
    try:
        return operator.attrgetter(path)(torch.backends)
    except (AttributeError, AssertionError, RuntimeError):  # Each version has its own way to say that it lacks it.
        return None


def _autocast(torch: Any) -> str | None:
    if hasattr(torch, "get_autocast_dtype"):
        on = [device for device in ("cuda", "cpu") if torch.is_autocast_enabled(device)]
        return _short(torch.get_autocast_dtype(on[0])) if on else None
    if getattr(torch, "is_autocast_cpu_enabled", bool)():
        return _short(torch.get_autocast_cpu_dtype())
    # Before torch 1.10, float16 was the only choice.
    return (
        _short(getattr(torch, "get_autocast_gpu_dtype", lambda: "float16")()) if torch.is_autocast_enabled() else None
    )


def of_model(root: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """The model's type of numbers and mode, and its input's."""
    found: dict[str, Any] = {}
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(root, torch.nn.Module):
        weight = next(root.parameters(), None)
        found["model.training"] = bool(getattr(root, "training", False))
        found["model.torchscript"] = isinstance(root, torch.jit.ScriptModule)
        if weight is not None:
            found.update({"model.dtype": _short(weight.dtype), "model.device": weight.device.type})
        found.update(_scalars("model", vars(root).get("config"), _MODEL))
    elif isinstance(getattr(root, "_active", None), bool):
        found["model.hybridized"] = root._active
    batch = first_array((args, kwargs), depth=4)
    if torch is not None and type(batch) is torch.Tensor and batch.layout == torch.strided:
        found["input.dtype"] = _short(batch.dtype)
        if batch.ndim == 4:
            found["input.channels_last"] = not batch.is_contiguous() and batch.stride(1) == 1
    return found


def place_of(root: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[bool, tuple[str, int | None] | None]:
    """Whether the model has weights, and the kind and index of the accelerator that it runs on, if any."""
    torch = sys.modules.get("torch")
    if torch is None:
        return True, None
    is_module = isinstance(root, torch.nn.Module)
    weight = next(root.parameters(), None) if is_module else None
    tensors = [one for one in (first_array((args, kwargs), depth=4), weight) if isinstance(one, torch.Tensor)]
    devices = [(one.device.type, one.device.index) for one in tensors if one.device.type not in ("cpu", "meta")]
    if not tensors and torch.cuda.is_initialized():
        # Asking about a device that the job has not used would open a context on it.
        used = getattr(torch._C, "_cuda_hasPrimaryContext", bool)
        indices = (torch.cuda.current_device(), *range(torch.cuda.device_count()))
        devices = [("cuda", index) for index in indices if used(index)]
    return weight is not None or not is_module, devices[0] if devices else None


def of_callers(found_roles: dict[str, str]) -> dict[str, Any]:
    """The arguments of the trainers, pipelines and `generate` calls that this forward pass runs under."""
    found: dict[str, Any] = {}
    for package, function, local in _library_frames():
        owner: Any = local.get("self")
        bases = {base.__name__ for base in type(owner).__mro__}
        if package != "transformers":
            if "Trainer" in bases:
                found.update(_of_lightning(owner, found_roles))
        elif function == "generate":
            found.update(_scalars("generate", local.get("generation_config") or local, _GENERATION))
        elif "Trainer" in bases:
            found.update(_scalars("training_arguments", owner.args, _TRAINING_ARGUMENTS))
            found["training_arguments.callbacks"] = _class_names(owner.callback_handler.callbacks)
        elif "Pipeline" in bases and "pipeline.class" not in found:
            found.update({"pipeline.class": type(owner).__name__})
        if "Pipeline" in bases:
            found.update(_scalars("pipeline", local, "batch_size num_workers"))
    return found


def _of_lightning(trainer: Any, found_roles: dict[str, str]) -> dict[str, Any]:
    loggers = [logger for logger in getattr(trainer, "loggers", None) or [trainer.logger] if logger is not None]
    roles.of_plugins([*loggers, *trainer.callbacks], found_roles)
    return {
        **_scalars("trainer", trainer, _LIGHTNING),
        "trainer.callbacks": _class_names(trainer.callbacks),
        "trainer.loggers": _class_names(loggers),
        "trainer.metrics": _class_names(_metrics(trainer.lightning_module)),
        "trainer.enable_progress_bar": trainer.progress_bar_callback is not None,
        "trainer.strategy": type(getattr(trainer, "strategy", None) or trainer.training_type_plugin).__name__,
    }


def _metrics(model: Any) -> list[Any]:
    """The torchmetrics objects that a module holds."""
    metric = getattr(sys.modules.get("torchmetrics"), "Metric", ())
    return [part for part in model.modules() if isinstance(part, metric)] if model is not None else []


def _library_frames() -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Package, function and locals of the callers that hold settings. Reading locals has a cost, so few are read."""
    frame: Any = sys._getframe()
    while frame is not None:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        function = frame.f_code.co_name
        if package in ("transformers", "lightning", "pytorch_lightning") and function in (
            *("generate", "__call__", "train", "evaluate"),
            *("fit", "validate", "test", "predict"),
        ):
            yield package, function, variables_of(frame)
        frame = frame.f_back


def _scalars(prefix: str, owner: Any, names: str) -> dict[str, Any]:
    found = {}
    for name in names.split():
        value = owner.get(name) if hasattr(owner, "keys") else getattr(owner, name, None)
        if isinstance(value, enum.Enum):
            value = value.value
        if isinstance(value, (bool, int, float)) or (isinstance(value, str) and len(value) < 40):
            found[f"{prefix}.{name.lstrip('_')}"] = value
    return found


def _class_names(objects: Iterable[Any]) -> str:
    return ", ".join(sorted(type(item).__name__ for item in objects))


def _short(dtype: Any) -> str:
    return str(dtype).rpartition(".")[2]
