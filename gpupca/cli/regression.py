"""gpupca pc_regression"""

import argparse
from typing import Any

import gpupca
from gpupca.cli import apply, arguments, step_arguments
from gpupca.errors import InputError
from gpupca.output import writes_csv

SETTINGS = ("lead", "modes", "max_modes", "folds", "gap")
STEPS = (
    *("weights", "mask", "no_balance", "anomalies", "base", "detrend", "season", "standardize"),
    "then",
    *("target_select", "target_anomalies", "target_detrend", "target_season", "target_then"),
)
PREDICTOR_ONLY = ("sample_dim", "lat", "concat", "weights", "mask")
"""Options that change a field without adding a step, and that the target does not have."""


def add_arguments(parser: argparse.ArgumentParser, name: str) -> None:
    arguments.add_input(parser)
    arguments.add_output(parser)
    which = parser.add_mutually_exclusive_group(required=True).add_argument
    which("--target", metavar="FILE[:VARIABLE]", help="the index or field; NetCDF or CSV")
    which("--model", metavar="RESULT", help="fit nothing: write this model's prediction from INPUT")
    group = parser.add_argument_group("the target's steps, which run in this order")
    add = group.add_argument
    add("--target-select", action="append", default=[], metavar="NAME=LOW:HIGH", help="repeatable")
    add("--target-anomalies", choices=["month", "dayofyear"], help="remove this climatology")
    add("--target-detrend", action="store_true", help="remove its linear trend")
    add("--target-season", metavar="MONTHS", help="average complete seasons, as in JJA")
    arguments.add_then(group, "--target-then")
    add = parser.add_argument_group("the regression").add_argument
    add("--lead", type=int, metavar="N", help="time steps to the target (default: 0)")
    add("--modes", type=arguments.count_or_auto, metavar="K", help="a count, or auto (default)")
    add("--max-modes", type=int, metavar="K", help="that auto tries (default: 20)")
    add("--folds", type=int, metavar="N", help="blocks of time (default: 5)")
    add("--gap", type=int, metavar="N", help="times left out on each side of a block")
    apply.add_projecting(parser, "fitted; only with --model")
    arguments.add_running(parser)


def run(args: argparse.Namespace) -> dict[str, Any]:
    from gpupca.results.indices import open_series

    path, variable = step_arguments.file_and_variable(args.target or args.model)
    arguments.check_paths(args, *args.inputs, path)
    with arguments.running(args), arguments.season_options("--season", "--target-season"):
        if args.model:
            return _predict(args)
        if apply.projecting(args):
            raise InputError(
                "--steps, --regrid and --no-check are for --model, and not for fitting"
            )
        writes_csv(args.output, is_table=False)
        target = arguments.selected(open_series(path, variable), args.target_select)
        target = target.anomalies(args.target_anomalies) if args.target_anomalies else target
        target = target.detrend() if args.target_detrend else target
        target = target.season(args.target_season) if args.target_season else target
        target = step_arguments.with_steps(target, args.target_then)
        predictor = arguments.field_from(args)
        if _predicts_itself(args, path, predictor, target):
            # As one object, the field is read and held once.
            target = predictor
        model = gpupca.pc_regression(predictor, target, **arguments.given(args, SETTINGS))
    model.save(args.output)
    return {"output": args.output, **model.summary()}


def _predicts_itself(args: argparse.Namespace, path: str, predictor: Any, target: Any) -> bool:
    """Whether both are the same cells of one variable, after the same steps."""
    from gpupca.results.indices import is_table

    if args.inputs != [path] or is_table(path):
        return False
    own_options = (getattr(args, name) for name in PREDICTOR_ONLY)
    if any(own_options) or any(arguments.access_options(args).values()):
        return False
    names = [[source.name for source in field.sources] for field in (predictor, target)]
    return (
        names[0] == names[1]
        and args.select == args.target_select
        and (args.then or []) == (args.target_then or [])
        and predictor.steps == target.steps
    )


def _predict(args: argparse.Namespace) -> dict[str, Any]:
    for name, value in arguments.given(args, (*SETTINGS, *STEPS)).items():
        if value is not False and value != []:
            raise InputError(
                f"--{name.replace('_', '-')} is for fitting: --model repeats what was fitted"
            )
    model = gpupca.load(args.model)
    if model.kind != "pc_regression":
        raise InputError(f"{args.model} holds a result of {model.kind}, not of pc_regression")
    field = arguments.field_like(args, model)
    prediction = model.prediction(field, **apply.projecting(args))
    prediction.save(args.output, f"{model.run.history}, predicted")
    summary = apply.assumed(field, prediction.samples.size, args.steps or "fitted")
    return {"output": args.output, **summary}
