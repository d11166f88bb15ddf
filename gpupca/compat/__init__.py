"""Other libraries' interfaces on this engine: `sklearn`, `eofs` and `xeofs`."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gpupca.compat import eofs as eofs
    from gpupca.compat import sklearn as sklearn
    from gpupca.compat import xeofs as xeofs

_MODULES = ("eofs", "sklearn", "xeofs")


def __getattr__(name: str) -> ModuleType:
    if name not in _MODULES:
        raise AttributeError(f"module 'gpupca.compat' has no attribute {name!r}")
    return import_module(f"gpupca.compat.{name}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULES})
