"""Learn a small CNN that corrects a cheap explicit PDE scheme: u_next = LF(u) + dt * CNN(u)."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mfpl.errors import BlowUpError, InputError, RangeWarning

if TYPE_CHECKING:
    from mfpl.api import Result, equation, fit, prepare
    from mfpl.schemes.scheme import Scheme, load
    from mfpl.training.data_module import WindowData
    from mfpl.training.module import MultiFidelityModule

__all__ = [
    "BlowUpError",
    "InputError",
    "MultiFidelityModule",
    "RangeWarning",
    "Result",
    "Scheme",
    "WindowData",
    "equation",
    "fit",
    "load",
    "prepare",
]
_HOMES = {
    "Scheme": "schemes.scheme",
    "load": "schemes.scheme",
    "MultiFidelityModule": "training.module",
    "WindowData": "training.data_module",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that running a scheme never pays for the training stack."""
    if name not in __all__:
        raise AttributeError(f"module 'mfpl' has no attribute {name!r}")
    return getattr(import_module(f"mfpl.{_HOMES.get(name, 'api')}"), name)
