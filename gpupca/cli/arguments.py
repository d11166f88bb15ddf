"""Arguments that several commands share. Importing this loads nothing heavy."""

import argparse
import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any

import gpupca
from gpupca.cli import step_arguments
from gpupca.cli.step_arguments import WEIGHTS, file_and_variable, map_in, wanted
from gpupca.errors import InputError
from gpupca.output import check_output, writes_csv

if TYPE_CHECKING:
    from gpupca.field.field import Field

TABLE_COMMANDS = ("project", "index", "evaluate", "reconstruct", "fill", "pc_regression")
"""Their output may be a table."""
SETTINGS = {
    "--storage-options": "for URLs, as in anon=true; repeatable, or a JSON object",
    "--backend-kwargs": "for the format's xarray backend; repeatable, or a JSON object",
    "--filter-by-keys": "which GRIB messages to use, as in typeOfLevel=surface; repeatable",
}


def add_input(parser: argparse.ArgumentParser, steps: bool = True) -> None:
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="files, globs, folders or URLs")
    add_field_options(parser, steps)


def add_field_options(parser: argparse.ArgumentParser, steps: bool = True) -> None:
    group = parser.add_argument_group("what to analyse")
    add = group.add_argument
    add("--var", action="append", metavar="NAME", help="the variable; repeat it for several")
    add("--sample-dim", action="append", metavar="NAME", help="default: time, and any members")
    add("--lat", metavar="NAME", help="the dataset of latitudes, if the file does not mark it")
    add("--concat", metavar="NAME", help="each input is one member along this new dimension")
    for flag, purpose in SETTINGS.items():
        add(flag, action="append", default=[], type=_settings, metavar="KEY=VALUE", help=purpose)
    add(
        "--select",
        action="extend",
        nargs=1,
        default=[],
        metavar="NAME=LOW:HIGH",
        help="a range, a value or a list a,b,c, as in lat=20:80 or time=1980:2010-06; repeatable",
    )
    add_then(group, "--then")
    if not steps:
        return
    add(
        "--weights",
        action="append",
        metavar="HOW",
        help=f"{', '.join(WEIGHTS)}, or FILE[:VARIABLE]; repeat it to multiply (default: auto)",
    )
    add("--mask", metavar="FILE[:VARIABLE]", help="use only the cells where this is not 0")
    add("--no-balance", action="store_true", help="do not scale variables to equal variance")
    add = parser.add_argument_group("steps, which run in this order").add_argument
    add("--anomalies", choices=["month", "dayofyear", "hour"], help="remove this climatology")
    add("--base", metavar="FIRST:LAST", help="the climatology's period, as in 1991:2020")
    add("--detrend", action="store_true", help="remove each cell's linear trend")
    add("--season", metavar="MONTHS", help="average complete seasons, as in DJF")
    add("--standardize", action="store_true", help="give each cell unit variance")


def add_then(group: Any, flag: str) -> None:
    group.add_argument(
        flag,
        action="append",
        metavar="STEP",
        help="any step with its arguments, as in 'filter periods=20:100 window=201'; repeatable. "
        f"These run last, in the order given: {', '.join(step_arguments.STEPS)}",
    )


def add_output(parser: argparse.ArgumentParser, metavar: str = "OUT.nc") -> None:
    parser.add_argument("-o", "--output", required=True, metavar=metavar, help="the file to write")


def add_running(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("where to run").add_argument
    add("--device", help="auto (default), cpu, cuda, cuda:N, or cuda:all for every GPU")
    add("--memory", metavar="SIZE", help="bound on peak resident memory, as in 8GB")
    add("--threads", type=int, metavar="N", help="default: all that the job was given")
    add("--scheduler", metavar="ADDRESS", help="a Dask scheduler's address or scheduler file")
    add("--checkpoint", metavar="DIR", help="save each pass here, and resume from it")
    add("--scratch", metavar="DIR", help="keep what fits in no memory here, to read the input once")
    add("-q", "--quiet", action="store_true", help="report no progress")


def count_or_fraction(text: str) -> int | float:
    try:
        return int(text) if text.lstrip("+-").isdigit() else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is neither a count nor a fraction") from None


def count_or_list(text: str) -> int | list[int]:
    try:
        return [int(part) for part in text.split(",") if part] if "," in text else int(text)
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a whole number or a list of them"
        ) from None


def count_or_auto(text: str) -> int | str:
    try:
        return text if text == "auto" else int(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is neither a count nor auto") from None


def _settings(text: str) -> dict[str, Any]:
    """KEY=VALUE, whose value is JSON or else text; or a JSON object."""
    key, equals, value = text.partition("=")
    if equals and key.isidentifier():
        try:
            return {key: json.loads(value)}
        except ValueError:
            return {key: {"True": True, "False": False}.get(value, value)}
    with suppress(ValueError):
        if isinstance(settings := json.loads(text), dict):
            return settings
    # The text may be a password, so it is not repeated.
    raise argparse.ArgumentTypeError("give KEY=VALUE or a JSON object")


def given(args: argparse.Namespace, names: Sequence[str]) -> dict[str, Any]:
    """Those of some options that were not left out."""
    return {name: value for name in names if (value := getattr(args, name)) is not None}


def access_options(args: argparse.Namespace) -> dict[str, Any]:
    """`storage_options` and `backend_kwargs`."""

    def merged(given: list[dict[str, Any]]) -> dict[str, Any]:
        return {key: value for settings in given for key, value in settings.items()}

    backend = merged(args.backend_kwargs)
    if args.filter_by_keys:
        backend["filter_by_keys"] = merged(
            [backend.get("filter_by_keys", {}), *args.filter_by_keys]
        )
    return {"storage_options": merged(args.storage_options), "backend_kwargs": backend}


@contextmanager
def running(args: argparse.Namespace) -> Iterator[None]:
    """The options and the cluster that `add_running` offers."""
    with ExitStack() as stack:
        settings = args.device, args.memory, args.threads, not args.quiet, args.checkpoint
        stack.enter_context(gpupca.options(*settings, args.scratch))
        if args.scheduler:
            from gpupca.engine.executors.clients import connect

            stack.enter_context(connect(args.scheduler))
        yield


@contextmanager
def season_options(*options: str) -> Iterator[None]:
    """If two records' steps differ, name the option that averages the first or the second."""
    from gpupca.results.times import UnequalSteps

    try:
        yield
    except UnequalSteps as error:
        raise UnequalSteps(error.cause, error.finer, options[error.finer]) from None


def check_paths(args: argparse.Namespace, *inputs: str) -> None:
    """Refuse, before any work, an output that cannot be written or that is an input."""
    from gpupca.sources.opening import expand_paths

    texts = [*(getattr(args, "weights", None) or ()), getattr(args, "mask", None) or ""]
    for option in ("then", "target_then"):
        texts += step_arguments.inputs_of(getattr(args, option, None))
    named = []
    for text in filter(None, texts):
        # A step's argument may be a file, a glob or a folder, or just a word.
        with suppress(InputError):
            named += expand_paths([file_and_variable(text)[0]])
    files = expand_paths(inputs, members=bool(getattr(args, "concat", None)))
    check_output(args.output, [*files, *named])
    if args.command != "plot":
        writes_csv(args.output, is_table=args.command in TABLE_COMMANDS)


def field_from(args: argparse.Namespace, inputs: Sequence[str] | None = None) -> "Field":
    """The Field that `add_input` describes, or the same steps on other `inputs`."""
    names = args.var[0] if args.var and len(args.var) == 1 else args.var
    return _prepared(_opened(args, inputs or args.inputs, names), args)


def _prepared(field: "Field", args: argparse.Namespace) -> "Field":
    field = selected(field, args.select)
    if not hasattr(args, "anomalies"):
        return step_arguments.with_steps(field, args.then)
    if args.base and not args.anomalies:
        raise InputError("--base is the period of --anomalies, which was not given")
    if args.mask:
        field = field.masked(map_in(args.mask))
    for how in args.weights or ():
        field = field.weighted(step_arguments.weights(how))
    if args.anomalies:
        field = field.anomalies(args.anomalies, args.base and wanted(args.base))
    field = field.detrend() if args.detrend else field
    field = field.season(args.season) if args.season else field
    field = field.standardize() if args.standardize else field
    return step_arguments.with_steps(field, args.then).balanced(not args.no_balance)


def field_like(args: argparse.Namespace, result: Any) -> "Field":
    """The input as `result` was fitted, unless the arguments say how to open it."""
    from gpupca.field.preparation import open_like
    from gpupca.sources.variables import NoSuchVariable

    if args.var or args.sample_dim or args.lat or not hasattr(result, "space"):
        return field_from(args)
    if not args.concat and not any(access_options(args).values()):
        return _prepared(open_like(args.inputs, result.space), args)
    try:
        field = _opened(args, args.inputs, [grid.name for grid in result.space.grids])
    except NoSuchVariable:
        field = _opened(args, args.inputs, None)
    return _prepared(field, args)


def refuse_field_options(args: argparse.Namespace, missing: str) -> None:
    """For a command whose field is optional, and was not given."""
    parser = argparse.ArgumentParser()
    add_field_options(parser)
    for name, default in vars(parser.parse_args([])).items():
        if getattr(args, name) != default:
            raise InputError(f"--{name.replace('_', '-')} is for {missing}, which was not given")


def _opened(args: argparse.Namespace, inputs: Sequence[Any], names: Any) -> "Field":
    # One folder or quoted glob holds all the members, where each of several is one member.
    source = inputs[0] if args.concat and len(inputs) == 1 else inputs
    axes = {"sample_dim": args.sample_dim, "lat": args.lat, "concat": args.concat}
    return gpupca.open_field(source, names, **axes, **access_options(args))


def selected(field: "Field", selections: Sequence[str]) -> "Field":
    for selection in selections:
        name, equals, text = selection.partition("=")
        if not equals or not text:
            raise InputError(
                f"--select takes NAME=LOW:HIGH, NAME=VALUE or NAME=A,B, not {selection!r}"
            )
        field = field.select(**{name.strip(): wanted(text)})
    return field
