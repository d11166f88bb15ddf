"""gpupca maps"""

import argparse
from typing import Any

from gpupca.cli import arguments, choices, step_arguments
from gpupca.errors import InputError

Maps = dict[str, Any]


def add_arguments(parser: argparse.ArgumentParser, name: str) -> None:
    choices.add_result(parser, "all")
    arguments.add_output(parser)
    add = parser.add_argument
    add(
        "--scaling",
        default="unit",
        choices=["unit", "sqrt", "inverse", "max"],
        help="the EOFs' length: 1 (default), the eigenvalue's root, or 1 over that; or maximum 1",
    )
    add(
        "--pcs",
        default="projections",
        choices=["projections", "amplitudes"],
        help="the data projected on the scaled EOFs (default), or what multiplies them to give it",
    )
    add("--trend", action="store_true", help="add the trend map of these modes, and test it")
    add("--index", metavar="FILE[:VARIABLE]", help="NetCDF or CSV: add tested maps against it")
    add("--index-season", metavar="MONTHS", help="average the index first (default: as the field)")
    add("--filtered", action="store_true", help="correlate the index with the modes' sum alone")
    add(
        "--data",
        nargs="+",
        dest="inputs",
        metavar="INPUT",
        help="write only this field's maps: against the PCs, or the exact ones against --index",
    )
    add("--significance", action="store_true", help="test the maps of --data against the PCs")
    arguments.add_field_options(parser)
    choices.add_draws(parser, 1000)
    choices.add_anchor(parser)
    arguments.add_running(parser)


def run(args: argparse.Namespace) -> dict[str, Any]:
    from gpupca.backend.budget import reserving
    from gpupca.results.footprint import EOFS, MAPS, TESTED_MAPS

    _check(args)
    arguments.check_paths(args, *args.inputs or ())
    result = choices.with_maps(choices.load_result(args, args.index), "maps")
    # The maps that are made stay, while the next ones are.
    largest = TESTED_MAPS if args.trend or args.index else MAPS
    size = sum(footprint.beside(result, result.modes) for footprint in (EOFS, largest))
    with reserving(size, f"{args.result}: making the maps"):
        return _run_on(choices.anchored(result, args), args)


def _run_on(result: Any, args: argparse.Namespace) -> dict[str, Any]:
    from gpupca.results.assumptions import about_input
    from gpupca.results.map_file import save_maps

    eofs, pcs = result.scaled(args.scaling, args.modes, pcs=args.pcs)
    with arguments.running(args), arguments.season_options("eof --season", "--index-season"):
        if args.inputs:
            field = arguments.field_like(args, result) if args.index else arguments.field_from(args)
            (space, maps, tested), assumed = _of_data(result, field, args), about_input(field)
        else:
            assumed = {"input": args.result}
            space, (maps, tested) = result.space, _of_modes(result, args)
            maps = {"eofs": eofs, **maps}
    for name, found in tested.items():
        maps |= {name: found.values, f"{name}_p_value": found.p_value, f"{name}_limit": found.limit}
    save_maps(args.output, result.samples, pcs, space, maps, f"{result.run.history}, maps")
    summary = {"output": args.output, "modes": pcs.sizes["mode"], "variables": ["pcs", *maps]}
    if any("mode" in getattr(own.field_p_value, "dims", ()) for own in tested.values()):
        summary["mode_numbers"] = pcs["mode"].values.tolist()
    for name, found in tested.items():
        summary[f"{name}_field_p_value"] = _plain(found.field_p_value)
    return summary | assumed


def _check(args: argparse.Namespace) -> None:
    if (args.index_season or args.filtered) and not args.index:
        flag = "--filtered is a choice" if args.filtered else "--index-season is the season"
        raise InputError(f"{flag} of --index, which was not given")
    if args.inputs and (args.trend or args.filtered):
        raise InputError("--trend and --filtered describe the modes, and take no --data")
    if not args.inputs:
        arguments.refuse_field_options(args, "--data")
    if args.significance and not args.inputs:
        raise InputError("--significance is that of --data, which was not given")


def _of_modes(result: Any, args: argparse.Namespace) -> tuple[Maps, Maps]:
    """The plain maps, and the tested ones."""
    maps = {
        "regression": result.regression_maps(args.modes),
        "correlation": result.correlation_maps(args.modes),
        "local_variance": result.local_variance(args.modes),
    }
    tested = {}
    if args.trend:
        tested["trend"] = result.trend_map(args.modes, draws=args.draws, seed=args.seed)
    if args.index:
        index, how = _index(args), {"draws": args.draws, "seed": args.seed}
        tested["index_correlation"] = result.correlation_with(
            index, args.modes, filtered=args.filtered, **how
        )
        tested["index_regression"] = result.regression_on(index, args.modes, **how)
    return maps, tested


def _of_data(result: Any, field: Any, args: argparse.Namespace) -> tuple[Any, Maps, Maps]:
    """The cells that the maps are on, the plain maps, and the tested ones."""
    from gpupca.results.regressed import against_index, against_pcs

    if args.index:
        found = against_index(result, field, _index(args), args.draws, args.seed)
        return found["correlation"].space, {}, {f"index_{k}": own for k, own in found.items()}
    found = against_pcs(result, field, args.modes, args.significance, args.draws, args.seed)
    if args.significance:
        return field.space, {}, found
    return field.space, {kind: own.values for kind, own in found.items()}, {}


def _index(args: argparse.Namespace) -> Any:
    index = step_arguments.series_in(args.index)
    return index.season(args.index_season) if args.index_season else index


def _plain(p_value: Any) -> Any:
    return p_value if isinstance(p_value, float) else p_value.values.tolist()
