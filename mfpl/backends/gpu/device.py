"""The GPU: whether there is one, its size, and how a kernel is launched on it."""

import os
from importlib.util import find_spec
from typing import Any

import torch

from mfpl.errors import InputError

MEMORY_SHARE = 0.5  # of the free memory, for one batch
HOST_BYTES = 2**30
WORK_PER_LAUNCH = 4e12  # FLOPs between two returns to Python, where signals are handled


def get_device() -> torch.device:
    """Return the GPU, or the CPU under Triton's interpreter. Raise `InputError` without either."""
    if os.environ.get("TRITON_INTERPRET") == "1":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise InputError("a GPU was requested, but PyTorch finds no CUDA device; use the CPU")
    if find_spec("triton") is None:
        raise InputError("a GPU was requested, but its compiler, the package triton, is missing")
    return torch.device("cuda")


def count_multiprocessors(device: torch.device) -> int:
    """Return the number of programs that surely run at once; the interpreter runs one."""
    if device.type == "cpu":
        return 1
    return int(torch.cuda.get_device_properties(device).multi_processor_count)


def get_batch_bytes(device: torch.device) -> float:
    """Return the memory that one batch may use."""
    if device.type == "cpu":
        return HOST_BYTES
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return MEMORY_SHARE * (torch.cuda.mem_get_info(device)[0] + cached)


def launch_kernel(kernel: Any, program_count: int, *arguments: Any, **options: Any) -> None:
    """Run `program_count` programs of the Triton `kernel`."""
    kernel[(program_count,)](*arguments, enable_fp_fusion=True, num_stages=1, **options)
