"""Versions, hardware and variables that bear on speed. Variables come from an allow-list, so no secret is read."""

from __future__ import annotations

import gc
import os
import sys
from typing import Any

from tracediff_collectors.sampling.gc_pause import jobs_threshold

VARIABLES = """
    ATEN_CPU_CAPABILITY CUBLAS_WORKSPACE_CONFIG CUDA_DEVICE_MAX_CONNECTIONS CUDA_LAUNCH_BLOCKING CUDA_MODULE_LOADING
    DNNL_MAX_CPU_ISA GOMP_CPU_AFFINITY GOMP_SPINCOUNT KMP_AFFINITY KMP_BLOCKTIME MALLOC_ARENA_MAX
    MALLOC_MMAP_THRESHOLD_ MALLOC_TRIM_THRESHOLD_ MKL_DYNAMIC MKL_ENABLE_INSTRUCTIONS MKL_NUM_THREADS
    MXNET_CPU_WORKER_NTHREADS MXNET_ENGINE_TYPE NCCL_ALGO NCCL_DEBUG NCCL_IB_DISABLE NCCL_P2P_DISABLE NCCL_PROTO
    NUMBA_NUM_THREADS NUMEXPR_NUM_THREADS NVIDIA_TF32_OVERRIDE OMP_NUM_THREADS OMP_PLACES OMP_PROC_BIND
    OMP_WAIT_POLICY ONEDNN_MAX_CPU_ISA OPENBLAS_NUM_THREADS PYTHONDEVMODE PYTHONMALLOC PYTHONOPTIMIZE
    PYTHONTRACEMALLOC PYTORCH_ALLOC_CONF PYTORCH_CUDA_ALLOC_CONF PYTORCH_JIT PYTORCH_NO_CUDA_MEMORY_CACHING
    RAYON_NUM_THREADS TOKENIZERS_PARALLELISM TORCHDYNAMO_DISABLE TORCH_COMPILE_DISABLE TORCH_DISTRIBUTED_DEBUG
    TORCH_SHOW_CPP_STACKTRACES TF_ENABLE_ONEDNN_OPTS TF_NUM_INTEROP_THREADS TF_NUM_INTRAOP_THREADS XLA_FLAGS
""".split()  # noqa: SIM905
PACKAGES = """
    PIL accelerate cv2 datasets deepspeed diffusers fairseq ffcv flax jax jaxlib keras lightning mxnet numba numpy
    onnxruntime optax pandas peft pytorch_lightning sklearn tensorboard tensorflow timm tokenizers torch torchaudio
    torchmetrics torchvision tqdm transformers triton wandb
""".split()  # noqa: SIM905


def read() -> dict[str, Any]:
    """The process as it is now."""
    found: dict[str, Any] = {
        "version.python": ".".join(map(str, sys.version_info[:3])),
        "hardware.system": sys.platform,
        "hardware.cores": len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(),
        "hardware.cpu": _processor(),
        "hardware.cpu_quota": _quota(),
        "python.gc_enabled": gc.isenabled(),
        "python.gc_threshold": jobs_threshold(),
        "python.tracing": sys.gettrace() is not None,
    }
    for name in PACKAGES:
        version = getattr(sys.modules.get(name), "__version__", None)
        if isinstance(version, str):
            found[f"version.{name}"] = str(version)
    found.update((f"env.{name}", os.environ[name]) for name in VARIABLES if name in os.environ)
    return found


def _text(path: str) -> str:
    try:
        with open(path, errors="replace") as file:
            return file.read(4096)
    except (FileNotFoundError, PermissionError):
        return ""


def _processor() -> str | None:
    if sys.platform == "darwin":
        return _mac_chip()
    for line in _text("/proc/cpuinfo").splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return os.uname().machine if hasattr(os, "uname") else os.environ.get("PROCESSOR_IDENTIFIER")


def _mac_chip() -> str | None:
    """Such as `Apple M2 Pro`."""
    import ctypes

    name = ctypes.create_string_buffer(256)
    size = ctypes.c_size_t(len(name))
    ctypes.CDLL(None).sysctlbyname(b"machdep.cpu.brand_string", name, ctypes.byref(size), None, ctypes.c_size_t(0))
    return name.value.decode(errors="replace") or None


def _quota() -> float | None:
    """The cores' worth of time that the control group allows."""
    limit = _text("/sys/fs/cgroup/cpu.max") or "".join(
        _text(f"/sys/fs/cgroup/cpu/cpu.cfs_{name}_us") for name in ("quota", "period")
    )
    parts = limit.split()
    return int(parts[0]) / int(parts[1]) if len(parts) == 2 and all(map(str.isdigit, parts)) else None
