"""Refuse work that would exhaust the machine, before it starts."""

from mfpl.errors import InputError
from mfpl.settings import Limits

COPIES = 2  # of stored values, while they are compared


def require_memory(values: float, limits: Limits) -> None:
    """Raise `InputError` if `COPIES` arrays of `values` float64s exceed `limits.memory_gb`."""
    needed = COPIES * 8 * values / 2**30
    if needed > limits.memory_gb:
        raise InputError(
            f"these settings need about {needed:.3g} GB of memory, above the limit of "
            f"{limits.memory_gb:g}; lower m, or raise limits.memory_gb"
        )


def require_work(flops: float, what: str, limits: Limits) -> None:
    """Raise `InputError`, naming the task `what`, if `flops` exceeds `limits.teraflops`."""
    if flops > limits.teraflops * 1e12:
        raise InputError(
            f"{what} needs about {flops / 1e12:.3g} teraflops (a core does one in about a minute), "
            f"above the limit of {limits.teraflops:g}; lower m, or raise limits.teraflops"
        )
