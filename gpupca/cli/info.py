"""gpupca info"""

import argparse
from typing import Any

from gpupca.cli import arguments, eof
from gpupca.errors import BudgetError
from gpupca.results.text import as_list, as_text


def add_arguments(parser: argparse.ArgumentParser, name: str) -> None:
    arguments.add_input(parser)
    eof.add_solving(parser)
    arguments.add_running(parser)


def run(args: argparse.Namespace) -> dict[str, Any] | None:
    from gpupca.results.assumptions import about_field
    from gpupca.sources.opening import Access, files_and_fields
    from gpupca.sources.variables import listing

    access = Access(**arguments.access_options(args), variables=args.var or ())
    count, fields = files_and_fields(args.inputs, access, members=bool(args.concat))
    summary: dict[str, Any] = {"files": count, "variables": listing(fields, len(fields))}
    if len(fields) > 1 and not args.var:
        return summary | {"plan": "name a variable with --var to see it"}
    args.quiet, args.checkpoint = True, None
    with arguments.running(args):
        field = arguments.field_from(args)
        axes, plan = _axes(field), _plan(field, args)
    words, counts = about_field(field, not args.no_center)
    axes |= words | {name: count for name, count in counts.items() if count}
    if args.json:
        return summary | axes | plan
    # The words say the period too, and a list of no steps.
    del axes["period"]
    axes["steps"] = field.describe_steps()
    summary |= {name: axes.pop(name) for name in ("variable", "stored_as", "chunks")}
    print(as_list(summary), as_text(axes), as_list(plan), sep="\n\n")
    return None


def _axes(field: Any) -> dict[str, Any]:
    def shown(sizes: Any) -> str:
        return " x ".join(f"{dim} {size}" for dim, size in sizes) or "1"

    clock, readers = field.samples.clock, [source.parts[0].reader for source in field.sources]
    chunks = [
        zip(s.dims, r.chunk_shape, strict=True) for s, r in zip(field.sources, readers, strict=True)
    ]
    summary = {
        "variable": [source.name for source in field.sources],
        "samples": shown(field.samples.sizes.items()),
        "period": f"{clock.describe(0)} to {clock.describe(-1)} ({_calendar(field)})",
        "cells": [shown(grid.sizes.items()) for grid in field.space.grids],
        "stored_as": [f"{reader.dtype}, {reader.storage}" for reader in readers],
        "chunks": [shown(sizes) for sizes in chunks],
        "steps": field.describe_steps() or "none",
        "weights": field.weighting,
    }
    if field.level_note:
        summary["levels"] = field.level_note
    return summary


def _calendar(field: Any) -> str:
    """As the file has it: the clock counts all of NumPy's dates in the proleptic calendar."""
    from gpupca.sources.dates.time_axis import time_coordinate

    source = field.sources[0]
    if source.clock.calendar is None:
        return "no dates"
    name = time_coordinate(source.stored_coords, source.time_dim)
    stored = source.stored_coords[name].encoding.get("calendar") if name else None
    return str(stored or source.clock.calendar)


def _plan(field: Any, args: argparse.Namespace) -> dict[str, Any]:
    from gpupca.analysis.gappy import model_rank
    from gpupca.analysis.request import Request
    from gpupca.engine.matrix import open_matrix
    from gpupca.solvers.pricing import als_and_regression, pricing

    request = Request.of(args.modes, args.solver, args.tol, args.seed, args.penalty)
    request.check_shape(field, not args.no_center)
    price = pricing(request.problem, args.solver)
    if args.solver == "als":
        price = als_and_regression(model_rank(request.problem.modes))
    with open_matrix(field, center=not args.no_center, dtype=request.dtype) as matrix:
        sizes = {"device": matrix.usage.location, "data_bytes": matrix.data_bytes}
        try:
            outlook = matrix.outlook(price)
        except BudgetError as error:
            return sizes | {"plan": f"refused: {error}"}
        solver = outlook.solver
        if args.solver == "auto":
            solver += " (als if there are gaps)"
        return sizes | {
            "solver": solver,
            "panels": outlook.panels,
            "threads": outlook.threads,
            "passes": outlook.passes,
            "reads": round(outlook.reads, 2),
            "cached_fraction": round(outlook.cached_fraction, 3),
            "peak_memory_bytes": outlook.peak_bytes,
            "memory_budget_bytes": matrix.budget,
        }
