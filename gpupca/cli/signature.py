"""A function's arguments as options: types and defaults from its signature, help from its Args."""

import argparse
import inspect
import re
from collections.abc import Callable, Sequence
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from gpupca.cli import arguments

# How an option's text is read and shown, by the types that its argument allows, None aside.
READERS: dict[frozenset[Any], tuple[Callable[[str], Any], str]] = {
    frozenset({int}): (int, "N"),
    frozenset({float}): (float, "NUMBER"),
    frozenset({str}): (str, "TEXT"),
    frozenset({int, float}): (arguments.count_or_fraction, "K"),
    frozenset({int, str}): (arguments.count_or_auto, "K"),
    frozenset({int, tuple}): (arguments.count_or_list, "K[,K]"),
    frozenset({int, Sequence}): (arguments.count_or_list, "K[,K]"),
}
# The options for the arguments that a docstring describes only with "as for `eof`".
AS_FOR_EOF: dict[str, dict[str, Any]] = {
    "modes": {"help": "a count (default: 10), or a fraction such as 0.9"},
    "solver": {"help": "auto, exact or randomized", "choices": ["auto", "exact", "randomized"]},
    "tol": {"help": "relative error allowed in an eigenvalue (default: 1e-5)"},
    "seed": {"help": "of the random start"},
}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def fields_of(function: Callable[..., Any]) -> list[str]:
    return [own.name for own in _parameters(function) if own.annotation is Any]


def add_options(parser: argparse.ArgumentParser, function: Callable[..., Any]) -> None:
    # What is left out is left to the function's own default.
    add = parser.add_argument_group("the method", argument_default=argparse.SUPPRESS).add_argument
    descriptions = _descriptions(function)
    for own in _parameters(function):
        if own.annotation is Any:
            continue
        text = descriptions.get(own.name, "").replace("%", "%%").removesuffix(".")
        if own.annotation is bool and own.default:
            add(flag(f"no_{own.name}"), action="store_false", dest=own.name, help=f"do not {text}")
        elif own.annotation is bool:
            add(flag(own.name), action="store_true", help=text)
        else:
            option = {"help": text, "required": own.default is own.empty, **_reading(own)}
            if text == "as for `eof`":
                option |= AS_FOR_EOF.get(own.name, {})
            if own.default not in (own.empty, None):
                option["help"] += f" (default: {own.default})"
            add(flag(own.name), **option)


def given(args: argparse.Namespace, function: Callable[..., Any]) -> dict[str, Any]:
    """The arguments for `function` whose options were given."""
    names = [own.name for own in _parameters(function) if own.annotation is not Any]
    return {name: getattr(args, name) for name in names if name in args}


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    return list(inspect.signature(function, eval_str=True).parameters.values())


def _descriptions(function: Callable[..., Any]) -> dict[str, str]:
    """An entry under "Args:" names one or more arguments, and goes on in deeper lines."""
    section = (inspect.getdoc(function) or "").partition("Args:\n")[2].partition("\n\n")[0]
    entries = re.findall(r"^ {4}(\w[\w, ]*): (.*(?:\n {8}.*)*)", section, re.MULTILINE)
    return {name: " ".join(text.split()) for names, text in entries for name in names.split(", ")}


def _reading(parameter: inspect.Parameter) -> dict[str, Any]:
    """How argparse turns an option's text into this argument."""
    allowed = [parameter.annotation]
    if get_origin(parameter.annotation) is Literal:
        return {"choices": get_args(parameter.annotation)}
    if get_origin(parameter.annotation) in (Union, UnionType):
        allowed = list(get_args(parameter.annotation))
    types = frozenset(get_origin(own) or own for own in allowed) - {NoneType}
    if types not in READERS:
        raise TypeError(f"{parameter} is neither a field (Any) nor of a type that an option has")
    reader, metavar = READERS[types]
    if NoneType in allowed and parameter.default is not None:
        reader = _or_none(reader)
    return {"type": reader, "metavar": metavar}


def _or_none(reader: Callable[[str], Any]) -> Callable[[str], Any]:
    def read(text: str) -> Any:
        try:
            return None if text.lower() == "none" else reader(text)
        except ValueError:
            raise argparse.ArgumentTypeError(f"{text!r} is neither a number nor none") from None

    return read
