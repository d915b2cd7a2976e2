"""Device selection, and the precision that `precision = "auto"` means on each device."""

import ctypes
import gc
import shutil
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from clwfbench.bench.execution.events import Emit, KeepAlive
from clwfbench.datasets.core.errors import UserError


@dataclass(frozen=True)
class DeviceStatus:
    auto_precision: str | None = None
    error: str | None = None  # Why the device is unusable.


def check_device(device: str) -> None:
    if device not in ("auto", "cpu", "cuda"):
        raise UserError(f"device must be auto, cpu or cuda, got {device!r}")


def has_gpu_driver() -> bool:
    """Return whether the CUDA or ROCm driver is installed. This is much faster than importing torch."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return Path("/dev/kfd").exists() or shutil.which("nvidia-smi") is not None
    return True


def find_cuda_error() -> str | None:
    """Return why PyTorch cannot compute on a GPU, or None. It reports GPUs as available that it has no kernels for."""
    import torch

    if not torch.backends.cuda.is_built():
        return f"PyTorch {torch.__version__} was built without CUDA"
    with warnings.catch_warnings(record=True, action="always") as caught_warnings:
        try:
            if torch.cuda.is_available():
                torch.ones(2, device="cuda").sum().item()
                return None
            cause = "it finds no GPU"
        except RuntimeError as error:
            cause = str(error).partition("\n")[0]
    reasons = "; ".join([cause, *(" ".join(str(warning.message).split()) for warning in caught_warnings)])
    return f"PyTorch {torch.__version__} cannot use CUDA: {reasons}"


def detect_cpu_precision() -> str:
    """Return "bfloat16" if the CPU has AVX-512 BF16, and otherwise "float32". This does not import torch."""
    from numpy._core._multiarray_umath import __cpu_features__ as features

    return "bfloat16" if features.get("AVX512BF16") or features.get("AVX512_SPR") else "float32"


def emit_device_status(device: str, emit: Emit) -> None:
    """Emit the `DeviceStatus` of `device` in this process."""
    if device == "cpu":
        emit(DeviceStatus(detect_cpu_precision()))
    elif error := find_cuda_error():
        emit(DeviceStatus(error=error))
    else:
        from clwfbench.methods.training.weights import detect_precision

        emit(DeviceStatus(detect_precision(device)))
        release_gpu(emit)


def release_gpu(emit: Emit) -> None:
    """Free the GPU memory of a finished call, and offer this worker for the next one."""
    import torch

    gc.collect()
    torch.cuda.empty_cache()
    emit(KeepAlive())


def _log_to_stderr(text: str) -> None:
    print(text, file=sys.stderr)


def select_device(device: str, cuda_error: str | None, log: Callable[[str], object]) -> str:
    """Return "cuda" or "cpu" for the requested `device`, "auto" or "cuda", given the result of `find_cuda_error`."""
    if not cuda_error:
        return "cuda"
    if device == "cuda":
        raise UserError(f"device is cuda, but {cuda_error}. Install a build for your GPU, or use --device cpu")
    if shutil.which("nvidia-smi"):
        log(f"Running on the CPU. This machine has NVIDIA's driver, but {cuda_error}.")
    return "cpu"


def resolve_device(device: str, log: Callable[[str], object] = _log_to_stderr) -> str:
    """Return "cuda" or "cpu" for computing in this process."""
    check_device(device)
    if device == "cpu" or (device == "auto" and not has_gpu_driver()):
        return "cpu"
    return select_device(device, find_cuda_error(), log)
