"""A step from its text, as in --then "anomalies dayofyear harmonics=3"."""

import inspect
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gpupca
from gpupca.errors import InputError

if TYPE_CHECKING:
    from gpupca.field.field import Field

WEIGHTS = ("auto", "coslat", "area", "volume", "none")
STEPS = (
    *("select", "masked", "weighted", "anomalies", "detrend", "regress_out", "standardize"),
    *("season", "resample", "filter", "remove_mean", "mean", "regridded"),
)
"""The methods of Field that the text may name."""


def with_steps(field: "Field", texts: Sequence[str] | None) -> "Field":
    for text in texts or ():
        name, given = _parsed(text)
        try:
            values = {key: _reader(name, key)(value) for key, value in given.items()}
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"the step {text!r} needs a number: {error}") from None
        field = getattr(field, name)(**values)
    return field


def inputs_of(texts: Sequence[str] | None) -> list[str]:
    """The arguments that may name files, which an output must not replace."""
    return [value for text in texts or () for value in _parsed(text)[1].values()]


def _parsed(text: str) -> tuple[str, dict[str, str]]:
    """The method's name, and the text of each argument."""
    try:
        name, *words = shlex.split(text) or [""]
        name = name.replace("-", "_")
        if name not in STEPS:
            raise ValueError(f"the steps are {', '.join(STEPS)}")
        plain, named = _plain_and_named(words)
        bound = inspect.signature(getattr(gpupca.Field, name)).bind(None, *plain, **named).arguments
    except (ValueError, TypeError) as error:
        raise InputError(f"{text!r} is not a step with its arguments: {error}") from None
    return name, named if name == "select" else dict(list(bound.items())[1:])


def _plain_and_named(words: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """A path or a URL may hold an equals sign too, but not after a bare name."""
    plain, named = [], {}
    for word in words:
        key, equals, value = word.partition("=")
        if equals and key.isidentifier():
            named[key] = value
        else:
            plain.append(word)
    return plain, named


def _reader(step: str, argument: str) -> Callable[[str], Any]:
    if step == "select":
        return wanted
    readers: dict[str, Callable[[str], Any]] = {
        **dict.fromkeys(("harmonics", "order", "window", "last"), int),
        **dict.fromkeys(("base", "over"), wanted),
        **{"periods": _periods, "keep": map_in, "how": weights, "series": series_in, "like": _grid},
    }
    return readers.get(argument, str)


def weights(text: str) -> Any:
    return text if text in WEIGHTS else map_in(text)


def _periods(text: str) -> tuple[float | None, ...]:
    return tuple(float(end) if end else None for end in text.split(":"))


def series_in(text: str) -> "Field":
    from gpupca.results.indices import open_series

    return open_series(*file_and_variable(text))


def _grid(text: str) -> Any:
    """A saved result, or any field."""
    path, variable = file_and_variable(text)
    if not variable and names_a_file(text):
        with suppress(InputError):
            return gpupca.load(path)
    return gpupca.open_field(path, variable)


def wanted(text: str) -> Any:
    """Two dots separate times that have colons of their own."""
    separator = ".." if ".." in text else ":"
    if separator in text:
        return tuple(end.strip() or None for end in text.split(separator))
    return [value.strip() for value in text.split(",")] if "," in text else text.strip()


def file_and_variable(text: str) -> tuple[str, str | None]:
    path, _, name = text.rpartition(":")
    if "://" in text:
        return (path, name) if name.isidentifier() else (text, None)
    if path and not Path(text).exists():
        return path, name
    return text, None


def names_a_file(text: str) -> bool:
    """Rather than being a word, such as the name of some weights."""
    return file_and_variable(text)[1] is not None or "://" in text or Path(text).is_file()


def map_in(text: str) -> Any:
    from gpupca.engine.rows import read_map

    path, name = file_and_variable(text)
    if not names_a_file(text):
        raise InputError(f"{text!r} is not a file, nor one of the weights {', '.join(WEIGHTS)}")
    return read_map(path, name)
