"""gpupca project, index, evaluate and reconstruct"""

import argparse
from typing import TYPE_CHECKING, Any

from gpupca.cli import arguments, choices
from gpupca.errors import InputError

if TYPE_CHECKING:
    from gpupca.field.field import Field

PREPARATIONS = {
    "fitted": "those of the fit, with the mean, climatology and trend that it found",
    "own": "those of the fit, fitted again on this input",
    "none": "none: the input is taken for anomalies",
}
"""What --steps does, for the summary."""


def add_arguments(parser: argparse.ArgumentParser, name: str) -> None:
    add = parser.add_argument
    choices.add_result(parser, "all")
    if name == "reconstruct":
        add("--pcs", metavar="FILE", help="other scores: project's output, or a CSV of pc1, pc2...")
        add("--anomalies", action="store_true", help="put back no mean, climatology or trend")
    else:
        count = "*" if name == "index" else "+"
        add("inputs", nargs=count, metavar="INPUT", help="files, globs, folders or URLs")
        arguments.add_field_options(parser)
        add_projecting(parser, "own" if name == "evaluate" else "fitted")
        choices.add_anchor(parser)
    if name == "index":
        purpose = "where the fit's index has mean 0 and variance 1 (default: the fit's --base)"
        add("--index-base", type=_period, metavar="FIRST:LAST", help=purpose)
    add("--side", choices=["left", "right"], help="of a result of two fields")
    arguments.add_output(parser, "OUT.nc|OUT.csv")
    arguments.add_running(parser)


def add_projecting(parser: argparse.ArgumentParser, steps: str) -> None:
    """The options that `projecting` reads."""
    add = parser.add_argument_group(
        "how to prepare the input, unless it is given steps"
    ).add_argument
    add(
        "--steps",
        choices=["fitted", "own", "none"],
        help="remove the fit's mean, climatology and trend; fit them on the input; or take it for "
        f"anomalies (default: {steps})",
    )
    add("--regrid", action="store_true", help="take the input to the result's grid")
    add("--no-check", action="store_true", help="take input that the steps seem not to suit")


def projecting(args: argparse.Namespace) -> dict[str, Any]:
    """The arguments of `project` that were given."""
    how: dict[str, Any] = {"steps": args.steps} if args.steps else {}
    if args.regrid:
        how["regrid"] = True
    if args.no_check:
        how["check"] = False
    return how


def assumed(field: "Field", samples: int, steps: str) -> dict[str, Any]:
    """For the summary of a projection, of which that many samples came."""
    from gpupca.results.assumptions import about_input

    summary = about_input(field) | {"samples": samples, "weighting": "those of the fit"}
    if samples != field.samples.size:
        summary["sampling"] = f"{samples}, made from {summary['sampling']}"
    summary["preparation"] = "in place of the fit's" if field.has_steps else PREPARATIONS[steps]
    return summary


def run(args: argparse.Namespace) -> dict[str, Any]:
    arguments.check_paths(args, *getattr(args, "inputs", ()))
    result = choices.load_result(args, getattr(args, "pcs", None))
    if not hasattr(result, args.command):
        raise InputError(f"{args.result} holds a {result.kind} result, which cannot {args.command}")
    if args.side and not hasattr(result, "right"):
        raise InputError(f"{args.result} holds a {result.kind} result, which has no sides")
    if args.command != "reconstruct":
        result = choices.anchored(result, args)
    side = {"side": args.side} if args.side else {}
    commands = {"project": _project, "index": _index, "evaluate": _evaluate}
    with arguments.running(args):
        summary = commands.get(args.command, _reconstruct)(result, args, side)
    return {"output": args.output, **summary}


def _project(result: Any, args: argparse.Namespace, side: dict[str, str]) -> dict[str, Any]:
    import xarray as xr

    from gpupca.results.modes import some_modes
    from gpupca.results.tables import save_series

    chosen, field = some_modes(args.modes, result.modes), _field(args, result)
    pcs = result.project(field, **side, **projecting(args)).isel(mode=chosen)
    pcs.attrs["units"] = result.saved_units(pcs.name)
    summary, more = assumed(field, pcs.size // len(chosen), args.steps or "fitted"), {}
    if "variance_fraction" in pcs.attrs:
        shares = pcs.attrs.pop("variance_fraction")[chosen]
        attrs = {"long_name": "share of the projected field's variance"}
        more["variance_fraction"] = xr.Variable("mode", shares, attrs)
        summary["variance_fraction"] = shares.tolist()
        summary["mode_numbers"] = pcs["mode"].values.tolist()
    save_series(args.output, pcs, "pcs", f"{result.run.history}, projected", **more)
    return summary


def _index(result: Any, args: argparse.Namespace, side: dict[str, str]) -> dict[str, Any]:
    from gpupca.results.tables import save_series

    if not args.inputs:
        arguments.refuse_field_options(args, "INPUT")
    field = _field(args, result) if args.inputs else None
    index = result.index(field, args.modes, base=args.index_base, **side, **projecting(args))
    save_series(args.output, index, "index", f"{result.run.history}, projected")
    if field is None:
        return {"input": args.result, "samples": index[..., 0].size}
    return assumed(field, index[..., 0].size, args.steps or "fitted")


def _evaluate(result: Any, args: argparse.Namespace, side: dict[str, str]) -> dict[str, Any]:
    field = _field(args, result)
    found = result.evaluate(field, args.modes, **projecting(args))
    found.save(args.output)
    return assumed(field, found.pcs[..., 0].size, args.steps or "own") | found.summary()


def _reconstruct(result: Any, args: argparse.Namespace, side: dict[str, str]) -> dict[str, Any]:
    from gpupca.results.tables import read_scores

    pcs = read_scores(args.pcs) if args.pcs else None
    rendering = result.reconstruction(args.modes, pcs=pcs, anomalies=args.anomalies, **side)
    rendering.save(args.output, f"{result.run.history}, reconstructed")
    return {"input": args.result, "samples": rendering.samples.size, "cells": rendering.space.size}


def _field(args: argparse.Namespace, result: Any) -> "Field":
    if args.weights or args.no_balance:
        raise InputError(
            f"{args.command} applies the weights that were fitted, and takes no others"
        )
    return arguments.field_like(args, result)


def _period(text: str) -> tuple[str | None, str | None]:
    first, colon, last = text.partition(":")
    if not colon:
        raise argparse.ArgumentTypeError(f"{text!r} is not a period such as 1991:2020")
    return first or None, last or None
