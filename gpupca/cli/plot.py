"""gpupca plot"""

import argparse
import sys
import warnings
from typing import Any

from gpupca.cli import arguments, choices

CHOICES = ("modes", "maps", "at", "title", "dpi", "projection", "contours", "limit")


def add_arguments(parser: argparse.ArgumentParser, name: str) -> None:
    from gpupca.plot.projections import PROJECTIONS

    choices.add_result(parser, "the first few")
    arguments.add_output(parser, "FIGURE.png")
    add = parser.add_argument
    add("--maps", choices=["regression", "correlation", "eofs"], help="default: regression")
    add("--at", type=choices.point, metavar="level=500", help="default: the first map's strongest")
    add("--projection", choices=PROJECTIONS, default="auto", help="default: auto")
    add(
        "--contours",
        type=numbers,
        nargs="?",
        const=True,
        default=False,
        metavar="N|LEVELS",
        help="at most N intervals (default: 10), or levels, as in --contours=-1,0,1",
    )
    add("--limit", type=numbers, metavar="X|LOW,HIGH", help="of the colours, as in --limit=-1,3")
    add("--title", metavar="TEXT", help="default: the variable and the steps")
    add("--dpi", type=float, default=200, help="default: 200")
    choices.add_anchor(parser)
    choices.add_memory(parser)


def numbers(text: str) -> float | list[float]:
    """One number, or a list if there is a comma."""
    if "," in text:
        return [float(part) for part in text.removesuffix(",").split(",")]
    return arguments.count_or_fraction(text)


def run(args: argparse.Namespace) -> dict[str, Any]:
    result = choices.anchored(choices.load_result(args), args)
    from gpupca.plot import save_sheet

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        save_sheet(result, args.output, **{name: getattr(args, name) for name in CHOICES})
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        print(f"gpupca: warning: {message}", file=sys.stderr)
    return {"output": args.output}
