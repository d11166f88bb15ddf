"""The errors that a user can cause, and warnings."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType


class GpupcaError(Exception):
    """Base of every error that a user can cause."""


class InputError(GpupcaError, ValueError):
    """The data or an argument cannot be used."""


class OutputError(GpupcaError, OSError):
    """A file cannot be written."""


class DeviceError(GpupcaError, RuntimeError):
    """The GPU or the cluster is not usable."""


class BudgetError(GpupcaError, MemoryError):
    """The job does not fit in the memory that it may use."""


class ConvergenceError(GpupcaError, RuntimeError):
    """A solver did not reach its tolerance."""


class MissingPackageError(GpupcaError, ImportError):
    """An optional package is not installed."""


class UndecidedWarning(UserWarning):
    """A rule may keep more modes than the result has."""


@contextmanager
def naming(label: str) -> Iterator[None]:
    """Begin the message of any InputError with the input that it is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{label}: {error}") from None


def in_use(module: str) -> ModuleType | None:
    """The module if the program has imported it. Waits for a thread that is still doing so."""
    return import_module(module) if sys.modules.get(module) else None


def require(module: str, purpose: str, package: str | None = None) -> ModuleType:
    """Import an optional module, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        package = package or module
        raise MissingPackageError(f"{purpose} needs {package}: pip install {package}") from error
