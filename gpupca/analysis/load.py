"""Reads back any saved result."""

from typing import Any

from gpupca.errors import InputError
from gpupca.output import PathLike
from gpupca.registry import saved_kinds
from gpupca.results.indices import local_path
from gpupca.results.opening import read_archive


def load(path: PathLike) -> Any:
    """Read back the result of any analysis, which `save` or a command wrote to `path`."""
    reader = read_archive(local_path(path, "a result"))
    kind = str(reader.attrs.get("gpupca_kind"))
    # A file can only choose among the registered classes; nothing in it is imported or evaluated.
    entry = saved_kinds().get(kind)
    if entry is None:
        raise InputError(f"{path} holds a result of the unknown kind {kind!r}: upgrade gpupca")
    try:
        return entry.member(entry.result).read(reader)
    except (KeyError, ValueError, TypeError, IndexError) as error:
        raise InputError(f"{path}: the result is damaged or was edited ({error!r})") from error
