"""gpupca rotate"""

import argparse
from typing import Any

import gpupca
from gpupca.cli import arguments, choices


def add_arguments(parser: argparse.ArgumentParser, name: str) -> None:
    choices.add_result(parser, "all")
    arguments.add_output(parser)
    add = parser.add_argument
    add("--method", default="varimax", choices=["varimax", "quartimax", "promax"])
    add("--power", type=float, help="of promax (default: 4)")
    add("--no-normalize", action="store_true", help="leave out Kaiser's normalisation")
    choices.add_anchor(parser)
    arguments.add_running(parser)


def run(args: argparse.Namespace) -> dict[str, Any]:
    result = choices.load_result(args)
    how = {} if args.power is None else {"power": args.power}
    how |= {"normalize": False} if args.no_normalize else {}
    with arguments.running(args):
        rotated = choices.anchored(gpupca.rotate(result, args.modes, args.method, **how), args)
    rotated.save(args.output)
    return {"output": args.output, **rotated.summary()}
