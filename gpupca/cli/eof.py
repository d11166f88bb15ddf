"""gpupca eof"""

import argparse
from typing import Any

import gpupca
from gpupca.cli import arguments


def add_arguments(parser: argparse.ArgumentParser, name: str) -> None:
    arguments.add_input(parser)
    arguments.add_output(parser)
    add_solving(parser)
    arguments.add_running(parser)


def add_solving(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("how to solve").add_argument
    add(
        "--modes",
        type=arguments.count_or_fraction,
        metavar="K",
        help="a count (default: 10), or a fraction of the variance such as 0.9",
    )
    add("--solver", default="auto", choices=["auto", "exact", "randomized", "als"])
    add("--no-center", action="store_true", help="keep each cell's mean")
    add("--tol", type=float, help="relative error allowed in an eigenvalue (default: 1e-5)")
    add("--penalty", type=float, metavar="LAMBDA", help="of ALS (default: from the data)")
    add("--seed", type=int, default=0, help="of the random start (default: 0)")


def run(args: argparse.Namespace) -> dict[str, Any]:
    arguments.check_paths(args, *args.inputs)
    with arguments.running(args):
        result = gpupca.eof(
            arguments.field_from(args),
            args.modes,
            center=not args.no_center,
            solver=args.solver,
            tol=args.tol,
            seed=args.seed,
            penalty=args.penalty,
        )
    result.save(args.output)
    return {"output": args.output, **result.summary()}
