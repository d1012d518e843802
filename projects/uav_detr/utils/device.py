"""Selection of the device and its precision."""

import os
import shutil
import subprocess
import warnings
from pathlib import Path

import torch

from ..errors import UserError
from .device_names import parse_gpu_index
from .memory import count_local_ranks, disable_malloc_trim

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
PRECISION_NAMES = {dtype: name for name, dtype in PRECISIONS.items()}
DEVICE_FILES = Path("/dev")


def choose_device(name: str = "auto") -> torch.device:
    """Return the device for "auto", "cpu", "cuda" or "cuda:N". Under torchrun, the default GPU is the local rank."""
    index = parse_gpu_index(name, int(os.environ.get("LOCAL_RANK", "0")))
    if index is None or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if index >= torch.cuda.device_count():
        cause = "" if torch.cuda.device_count() else f": {_describe_cuda_failure()}"
        raise UserError(f"--device {name}: PyTorch sees {torch.cuda.device_count()} GPUs{cause}")
    return torch.device("cuda", index)


def choose_training_device(name: str = "auto") -> torch.device:
    """Return `choose_device(name)`, but raise `UserError` for an unusable GPU instead of falling back to the CPU."""
    device = choose_device(name)
    advice = "Fix that, or train on the CPU with --device cpu"
    if name == "auto" and device.type == "cpu" and _has_nvidia_gpu():
        raise UserError(f"this machine has an NVIDIA GPU that PyTorch cannot use: {_describe_cuda_failure()}. {advice}")
    if device.type == "cuda":
        try:
            torch.ones(1, device=device).add_(1)
        except RuntimeError as error:  # for example, PyTorch has no kernels for this architecture
            raise UserError(f"{device} cannot be used: {str(error).splitlines()[0]}. {advice}") from error
    return device


def _has_nvidia_gpu() -> bool:
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    if any(DEVICE_FILES.glob("nvidia[0-9]*")):
        return True
    if not (tool := shutil.which("nvidia-smi")):  # Windows and WSL have no such device files
        return False
    return b"GPU 0:" in subprocess.run([tool, "-L"], capture_output=True, check=False).stdout


def _describe_cuda_failure() -> str:
    if torch.version.cuda is None:
        return f"PyTorch {torch.__version__} was built without CUDA"
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.cuda.init()
    except RuntimeError as error:
        return str(error).strip().splitlines()[0].rstrip(".")
    return "CUDA reports no device"


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    note = "; Apple's MPS is not supported" if torch.backends.mps.is_available() else ""
    return f"the CPU (threads: {torch.get_num_threads()}{note})"


def choose_precision(name: str, device: torch.device) -> torch.dtype:
    """Return the dtype of `name`. "auto" is bf16 if the hardware supports it, else fp16 on a GPU and fp32 on a CPU."""
    if name != "auto":
        if name not in PRECISIONS:
            raise UserError(f"precision {name!r}: expected auto, {', '.join(PRECISIONS)}")
        return PRECISIONS[name]
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


def count_cores_per_rank() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, cores // count_local_ranks())


def prepare_device(device: torch.device) -> None:
    """Apply process-wide settings, for a process that only runs a model on `device`."""
    if device.type == "cuda":
        torch.cuda.set_device(device)
    else:
        disable_malloc_trim()
