"""gpupca bootstrap and gpupca congruence"""

import argparse
from typing import Any

import gpupca
from gpupca.cli import arguments, choices


def add_arguments(parser: argparse.ArgumentParser, name: str) -> None:
    add = parser.add_argument
    if name == "congruence":
        choices.add_result(parser, "all")
        add("other", metavar="OTHER", help="a result of another period or domain")
        choices.add_memory(parser)
        return
    choices.add_result(parser)
    add("-o", "--output", metavar="OUT.nc", help="write the intervals, those of the patterns too")
    add("--modes", type=int, metavar="K", help="default: all, up to 20")
    add("--block", type=int, metavar="N", help="times in a block (default: from the PCs' memory)")
    add("--level", type=float, default=0.95, help="of the intervals (default: 0.95)")
    choices.add_draws(parser, 500)
    arguments.add_running(parser)


def run(args: argparse.Namespace) -> dict[str, Any]:
    if args.command == "congruence":
        found = gpupca.congruence(gpupca.load(args.result), gpupca.load(args.other), args.modes)
        return found.summary() | ({"matrix": abs(found.matrix).data.tolist()} if args.json else {})
    result = choices.load_result(args) if args.output else gpupca.load(args.result)
    how = {name: getattr(args, name) for name in ("draws", "block", "level", "seed")}
    with arguments.running(args):
        intervals = gpupca.bootstrap(result, args.modes, **how)
    if not args.output:
        return intervals.summary()
    intervals.save(args.output)
    return {"output": args.output, **intervals.summary()}
