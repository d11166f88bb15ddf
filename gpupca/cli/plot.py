"""gpupca plot"""

import argparse
from typing import Any

from gpupca.cli import arguments, choices


def add_arguments(parser: argparse.ArgumentParser, name: str) -> None:
    choices.add_result(parser, "the first few")
    arguments.add_output(parser, "FIGURE.png")
    add = parser.add_argument
    add("--maps", choices=["regression", "correlation", "eofs"], help="default: regression")
    add("--at", type=choices.point, metavar="level=500", help="default: where each is strongest")
    add("--title", metavar="TEXT", help="default: the variable and the steps")
    add("--dpi", type=float, default=200, help="default: 200")
    choices.add_anchor(parser)


def run(args: argparse.Namespace) -> dict[str, Any]:
    result = choices.anchored(choices.load_result(args), args)
    from gpupca.plot import save_sheet

    how = {name: getattr(args, name) for name in ("modes", "maps", "at", "title", "dpi")}
    save_sheet(result, args.output, **how)
    return {"output": args.output}
