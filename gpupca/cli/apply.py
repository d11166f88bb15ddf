"""gpupca project and gpupca reconstruct"""

import argparse
from typing import Any

import gpupca
from gpupca.cli import arguments, choices
from gpupca.errors import InputError
from gpupca.output import atomic


def add_arguments(parser: argparse.ArgumentParser, name: str) -> None:
    choices.add_result(parser, "all" if name == "reconstruct" else "")
    if name == "project":
        arguments.add_input(parser, steps=False)
    parser.add_argument("--side", choices=["left", "right"], help="of an mca or cca result")
    arguments.add_output(parser)
    arguments.add_running(parser)


def run(args: argparse.Namespace) -> dict[str, Any]:
    arguments.check_paths(args, args.result, *getattr(args, "inputs", ()))
    result = gpupca.load(args.result)
    if not hasattr(result, "project" if args.command == "project" else "reconstruction"):
        raise InputError(f"{args.result} holds a {result.kind} result, which cannot {args.command}")
    if args.side and not hasattr(result, "right"):
        raise InputError(f"{args.result} holds a {result.kind} result, which has no sides")
    side = {"side": args.side} if args.side else {}
    with arguments.running(args):
        if args.command == "project":
            return _project(result, args, side)
        rendering = result.reconstruction(args.modes, **side)
        rendering.save(args.output, f"{result.run.history}, reconstructed")
    return {"output": args.output, "samples": rendering.samples.size, "cells": rendering.space.size}


def _project(result: Any, args: argparse.Namespace, side: dict[str, str]) -> dict[str, Any]:
    import xarray as xr

    from gpupca.results.netcdf import storable, write_netcdf

    field = arguments.field_like(args, result)
    pcs = result.project(field, **side)
    shares = pcs.attrs.pop("variance_fraction", None)
    pcs.attrs["units"] = result.saved_units(pcs.name)
    variables = {"pcs": pcs.real.variable}
    if pcs.dtype.kind == "c":
        variables["pcs_imag"] = pcs.imag.variable
    samples = pcs.size // pcs.sizes["mode"]
    summary = {"output": args.output, "input": field.label, "samples": samples}
    if shares is not None:
        attrs = {"long_name": "share of the projected field's variance"}
        variables["variance_fraction"] = xr.Variable("mode", shares, attrs)
        summary["variance_fraction"] = shares.tolist()
    coords = {name: storable(coordinate) for name, coordinate in pcs.coords.variables.items()}
    attrs = {"history": f"{result.run.history}, projected"}
    dataset = xr.Dataset(variables, coords, attrs)
    # CF lets time stand before other dimensions if it is the unlimited one.
    dataset.encoding["unlimited_dims"] = [dim for dim in pcs.dims[:1] if dim != "mode"]
    with atomic(args.output) as temporary:
        write_netcdf(dataset, temporary)
    return summary
