"""The command of any analysis of one or two fields, made from its function.

The function's arguments of the type Any are the fields, and each of the others is an option.
"""

import argparse
from typing import Any

import gpupca
from gpupca.cli import arguments, signature

# What the second field may have of its own, and how argparse collects each.
SECOND_OPTIONS = {
    "var": "append",
    "sample_dim": "append",
    "lat": "store",
    "select": "append",
    "weights": "append",
    "mask": "store",
    "season": "store",
    "then": "append",
}


def add_arguments(parser: argparse.ArgumentParser, name: str) -> None:
    function = getattr(gpupca, name)
    fields = signature.fields_of(function)
    if len(fields) == 1:
        arguments.add_input(parser)
    else:
        _add_pair(parser, *fields)
    arguments.add_output(parser)
    signature.add_options(parser, function)
    arguments.add_running(parser)


def run(args: argparse.Namespace) -> dict[str, Any]:
    function = getattr(gpupca, args.command)
    names = signature.fields_of(function)
    described = [args, *(_second_field(args, name) for name in names[1:])]
    for options in described:
        arguments.check_paths(options, *options.inputs)
    # --season averages both fields, so only the second can be averaged alone.
    season = signature.flag(f"{names[-1]}_season")
    seasons = arguments.season_options(f"{season}, with the two swapped,", season)
    with arguments.running(args), seasons:
        result = function(*map(_field, names, described), **signature.given(args, function))
        result.save(args.output)
    return {"output": args.output, **result.summary()}


def _add_pair(parser: argparse.ArgumentParser, first: str, second: str) -> None:
    add = parser.add_argument
    add("inputs", nargs=1, metavar=first.upper(), help="a file, folder or quoted glob")
    add(f"{second}_inputs", nargs=1, metavar=second.upper(), help="the same, or another")
    arguments.add_field_options(parser)
    group = parser.add_argument_group(f"for the {second} field, in place of the options above")
    for key, action in SECOND_OPTIONS.items():
        group.add_argument(signature.flag(f"{second}_{key}"), action=action, metavar=key.upper())


def _second_field(args: argparse.Namespace, name: str) -> argparse.Namespace:
    """The first field's arguments, with those that the second has of its own in their place."""
    own = {key: getattr(args, f"{name}_{key}") for key in ("inputs", *SECOND_OPTIONS)}
    changed = {key: value for key, value in own.items() if value is not None}
    return argparse.Namespace(**vars(args) | changed)


def _field(name: str, args: argparse.Namespace) -> Any:
    """An argument called `series` also takes the columns of CSV files, which --var names."""
    from gpupca.results.indices import is_table, open_series

    if name == "series" and all(map(is_table, args.inputs)):
        columns = [open_series(path, var) for path in args.inputs for var in args.var or [None]]
        args = argparse.Namespace(**vars(args) | {"inputs": columns, "var": None})
    return arguments.field_from(args)
