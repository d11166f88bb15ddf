"""Passes that survive the job being killed.

Solvers are deterministic, so their whole state is the outputs of their passes. Each pass is saved
under a digest of all that went into it. A job that is run again finds its passes and skips them,
and a job with other input or settings cannot find them.
"""

import hashlib
import json
import sys
from dataclasses import fields, is_dataclass
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from gpupca.backend import CPU
from gpupca.engine.merge import Outputs
from gpupca.errors import InputError
from gpupca.field.field import Field
from gpupca.output import atomic, check_output, make_folder
from gpupca.version import __version__


class Indistinct(Exception):
    """Something, such as a lambda, that no digest can tell from another of its kind."""


class Checkpoint:
    def __init__(self, folder: Path, field: Field, *settings: Any) -> None:
        self.folder = folder
        make_folder(folder)
        check_output(folder / "pass.npz")
        inputs = []
        for source in field.sources:
            stored = [(part.reader.identity(), part.packing) for part in source.parts]
            if any(identity is None for identity, _ in stored):
                raise InputError(
                    f"{source.label}: a checkpoint cannot tell whether this input has changed; "
                    "give the file's path, or an array in memory"
                )
            axes = source.dims, source.sample_dims, source.space_dims, source.index
            inputs.append((stored, axes, source.mask))
        try:
            self._job = digest(__version__, inputs, field.weights, settings)
        except Indistinct as error:
            raise InputError(f"{field.label}: a checkpoint cannot describe {error}") from None

    def path(self, *inputs: Any) -> Path | None:
        """Where the pass with these inputs is kept; None if they cannot be told from others."""
        try:
            return self.folder / f"pass-{digest(self._job, inputs)}.npz"
        except (Indistinct, RecursionError):
            return None

    def load(self, path: Path) -> Outputs | None:
        """None if the pass was not saved, or is damaged: reading checks each array's CRC."""
        try:
            with np.load(path, allow_pickle=False) as stored:
                name, keys = json.loads(str(stored["keys"]))
                found = {key: stored[f"output_{i}"] for i, key in enumerate(keys)}
                whole = name == path.name and str(stored["digest"]) == digest(list(found.values()))
                return found if whole else None
        except Exception:
            # Damage can surface as nearly any error of the zip or the array's header.
            return None

    def save(self, path: Path, outputs: Outputs) -> None:
        arrays: dict[str, Any] = {f"output_{i}": CPU.get(v) for i, v in enumerate(outputs.values())}
        labels: dict[str, Any] = {
            "keys": json.dumps([path.name, list(outputs)]),
            "digest": digest([*arrays.values()]),
        }
        with atomic(path) as temporary, temporary.open("wb") as stream:
            np.savez(stream, **arrays, **labels)


def digest(*values: Any) -> str:
    total = hashlib.sha256()

    def add(value: Any) -> None:
        if isinstance(getattr(value, "ndim", None), int) and not isinstance(value, np.dtype):
            array = np.ascontiguousarray(CPU.get(value))
            if array.dtype.hasobject:
                raise Indistinct(type(value).__name__)
            total.update(f"{array.dtype}{array.shape}".encode())
            total.update(array.reshape(-1).view(np.uint8).data)
        elif (parts := _parts(value)) is not None:
            total.update(f"{type(value).__name__}[{len(parts)}".encode())
            for part in parts:
                add(part)
        elif " at 0x" in repr(value) or (callable(value) and not isinstance(value, type)):
            raise Indistinct(repr(value))
        else:
            total.update(f"{value!r},".encode())

    add(values)
    return total.hexdigest()[:32]


def _parts(value: Any) -> list[Any] | None:
    """What a compound value is made of.

    A script may be edited, so its functions' code counts, and so do the globals that they use.
    """
    if is_dataclass(value) and not isinstance(value, type):
        return [getattr(value, member.name) for member in fields(value)]
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, dict):
        return sorted(value.items())
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    if isinstance(value, FunctionType) and _is_named(value):
        name = [value.__module__, value.__name__]
        if value.__module__.startswith("gpupca."):
            return [*name, value.__code__]
        used = {n: value.__globals__.get(n) for n in _names_in(value.__code__)}
        return [*name, value.__code__, value.__defaults__, value.__kwdefaults__, used]
    return None


def _names_in(code: CodeType) -> set[str]:
    inner = (own for own in code.co_consts if isinstance(own, CodeType))
    return set(code.co_names).union(*map(_names_in, inner))


def _is_named(function: FunctionType) -> bool:
    """Whether it is a module's own, and so hides nothing in a closure."""
    named = getattr(sys.modules.get(function.__module__), function.__name__, None)
    return named is function and not function.__closure__
