"""gpupca bench"""

import argparse
import json
from typing import Any

import gpupca
from gpupca.cli import arguments
from gpupca.cli.step_arguments import WEIGHTS, wanted
from gpupca.errors import InputError
from gpupca.output import atomic, check_output


def add_arguments(parser: argparse.ArgumentParser, name: str) -> None:
    arguments.add_input(parser, steps=False)
    add = parser.add_argument_group("what to compare").add_argument
    add("--weights", default="auto", choices=WEIGHTS, help="default: auto")
    add("--modes", type=int, metavar="K", help="a count (default: 10)")
    add(
        "--peers",
        type=lambda text: [] if text == "none" else text.split(","),
        metavar="A,B",
        help="none, or some of scipy, torch, sklearn, gram, dask, xeofs and eofs, and with a GPU "
        "torch-cuda, dask-cuda and cuml (default: all)",
    )
    add("--repeats", type=int, default=3, metavar="N", help="calls in each process (default: 3)")
    add("-o", "--output", metavar="OUT.json", help="also write the figures to this file")
    add = parser.add_argument_group("what each process may use").add_argument
    add("--device", help="auto (default), cpu, cuda, cuda:N, or cuda:all for every GPU")
    add("--timeout", type=float, default=300, metavar="SECONDS", help="default: 300")
    add("--memory", metavar="SIZE", help="resident memory, as in 8GB (default: what is free)")
    add("--threads", type=int, metavar="N", help="default: all that the job was given")
    add("-q", "--quiet", action="store_true", help="report no progress")


def run(args: argparse.Namespace) -> dict[str, Any] | None:
    from gpupca.sources.opening import expand_paths

    if args.then:
        raise InputError("bench takes no steps, since the peers have none")
    if args.output:
        check_output(args.output, expand_paths(args.inputs, members=bool(args.concat)))
    with gpupca.options(args.device, threads=args.threads, progress=not args.quiet):
        comparison = gpupca.bench.compare(
            args.inputs[0] if len(args.inputs) == 1 else args.inputs,
            args.var[0] if args.var and len(args.var) == 1 else args.var,
            args.modes,
            peers=args.peers,
            repeats=args.repeats,
            timeout=args.timeout,
            select=_selections(args.select),
            weights=args.weights,
            sample_dim=args.sample_dim,
            lat=args.lat,
            concat=args.concat,
            **arguments.access_options(args),
        )
    if not args.json:
        print(comparison)
    if args.output:
        # JSON has no infinity or NaN.
        finite = json.loads(json.dumps(comparison.summary()), parse_constant=lambda _: None)
        with atomic(args.output) as temporary:
            temporary.write_text(json.dumps(finite, indent=2) + "\n")
    return comparison.summary() if args.json else None


def _selections(texts: list[str]) -> dict[str, Any]:
    selections = {}
    for text in texts:
        name, _, value = text.partition("=")
        if not value or name.strip() in selections:
            raise InputError(
                f"--select takes NAME=LOW:HIGH, NAME=VALUE or NAME=A,B, once a name, not {text!r}"
            )
        selections[name.strip()] = wanted(value)
    return selections
