"""Arguments that the commands on saved results share."""

import argparse
from typing import Any

import gpupca
from gpupca.cli import arguments
from gpupca.cli.step_arguments import file_and_variable
from gpupca.errors import InputError


def add_result(parser: argparse.ArgumentParser, default_modes: str = "") -> None:
    parser.add_argument("result", metavar="RESULT", help="a file that gpupca saved")
    if default_modes:
        purpose = f"the first K, or a list as in 1,3 or 2, (default: {default_modes})"
        parser.add_argument("--modes", type=arguments.count_or_list, metavar="K", help=purpose)


def add_anchor(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("signs")
    add = group.add_mutually_exclusive_group().add_argument
    add("--anchor", type=point, metavar="lat=65,lon=-20", help="make the patterns positive there")
    add("--anchor-to", metavar="FILE[:VARIABLE]", help="or make them like a result's, or a map")
    group.add_argument("--negative", action="store_true", help="anchor to the opposite sign")


def add_memory(parser: argparse.ArgumentParser) -> None:
    """For a command that takes nothing else of `arguments.add_running`."""
    parser.add_argument("--memory", metavar="SIZE", help="bound on peak resident memory, as in 8GB")


def add_draws(parser: argparse.ArgumentParser, default: int) -> None:
    add = parser.add_argument
    add("--draws", type=int, default=default, metavar="N", help=f"random ones (default: {default})")
    add("--seed", type=int, default=0, help="of the draws (default: 0)")


def point(text: str) -> dict[str, str]:
    pairs = [part.partition("=") for part in text.split(",")]
    if not all(name.strip() and value.strip() for name, _, value in pairs):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE or a list of those")
    return {name.strip(): value.strip() for name, _, value in pairs}


def load_result(args: argparse.Namespace, *more: str | None) -> Any:
    """The result, once it is known that the output overwrites none of the inputs."""
    named = [*more, getattr(args, "anchor_to", None)]
    arguments.check_paths(args, args.result, *(file_and_variable(n)[0] for n in named if n))
    return gpupca.load(args.result)


def with_maps(result: Any, purpose: str) -> Any:
    from gpupca.results.maps import ModeMaps

    if not isinstance(result, ModeMaps):
        raise InputError(f"{purpose} needs a result of eof or rotate, not of {result.kind}")
    return result


def anchored(result: Any, args: argparse.Namespace) -> Any:
    if not (args.anchor or args.anchor_to or args.negative):
        return result
    if not (args.anchor or args.anchor_to):
        raise InputError("--negative is the sign of --anchor or --anchor-to, which was not given")
    to = args.anchor or _reference(*file_and_variable(args.anchor_to))
    return with_maps(result, "an anchor").anchored(to, sign=-1 if args.negative else 1)


def _reference(path: str, variable: str | None) -> Any:
    from gpupca.engine.rows import read_map

    if variable is None:
        try:
            return with_maps(gpupca.load(path), "an anchor")
        except InputError as error:
            raise InputError(f"{error}; name a map as FILE:VARIABLE") from None
    found: Any = read_map(path, variable).squeeze()
    return found.rename(input_mode="mode") if "input_mode" in getattr(found, "dims", ()) else found
