"""gpupca rings"""

import argparse
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import gpupca
from gpupca.errors import InputError, OutputError
from gpupca.output import atomic, check_output
from gpupca.results.text import as_text

ONE_METHOD = (
    "indices.csv",
    "curves.csv",
    "chronology.csv",
    "chronology.crn",
    "series.csv",
    "signal.csv",
)
ALL_METHODS = (
    "chronologies.csv",
    "correlations.csv",
    "low_correlations.csv",
    "spectra.csv",
    "statistics.csv",
)
WINDOW = 50


def add_arguments(parser: argparse.ArgumentParser, name: str) -> None:
    add = parser.add_argument
    add("input", metavar="INPUT", help="ring widths: a Tucson .rwl file, or a CSV table in mm")
    add("-o", "--output", required=True, metavar="DIR", help="the folder to write to")
    add("--figure", default="png", choices=["png", "pdf", "svg", "none"], help="default: png")
    group = parser.add_argument_group("how to detrend")
    either, add = group.add_mutually_exclusive_group().add_argument, group.add_argument
    either("--method", choices=["pca", "pca-plain", "spline", "negexp", "rcs"], help="default: pca")
    either("--compare", action="store_true", help="all methods, their correlations and spectra")
    add("--pith-offsets", metavar="CSV", help="each series' name and first ring's age (1: pith)")
    add("--mean", default="biweight", choices=["biweight", "arithmetic"], help="default: biweight")
    add(
        "--wavelength",
        type=float,
        metavar="YEARS",
        help="of 50%% response, or a fraction of the length (default: 0.67 spline, 0.1 rcs)",
    )
    add("--penalty", type=float, metavar="LAMBDA", help="of ALS in pca-plain (default: from data)")
    add(
        "--tree-prefix",
        type=int,
        metavar="N",
        help="for rbar and EPS: series whose names share N first characters are cores of one tree",
    )
    add = parser.add_argument_group("how to read").add_argument
    add("--precision", type=float, metavar="MM", help="0.01 or 0.001, if a stop marker is missing")
    add("--encoding", default="utf-8", help="of the input, such as cp1252 (default: utf-8)")


def run(args: argparse.Namespace) -> dict[str, Any] | None:
    _check_options(args)
    trees = args.tree_prefix and (lambda name: name[: args.tree_prefix])
    if args.compare:
        analyse, names, picture = _compare, list(ALL_METHODS), f"comparison.{args.figure}"
    else:
        analyse, names, picture = _detrend, list(ONE_METHOD), f"figure.{args.figure}"
    if args.figure != "none":
        names.append(picture)
    with _folder(args.output) as folder:
        for name in names:
            check_output(folder / name, filter(None, [args.input, args.pith_offsets]))
        result, texts, summary = analyse(args, trees)
        # No file replaces an older one until all are written.
        with ExitStack() as stack:
            for name, text in zip(names, texts, strict=False):
                stack.enter_context(atomic(folder / name)).write_text(text, "utf-8")
            if args.figure != "none":
                draw = result.plot if args.compare else partial(result.plot, trees=trees)
                draw(folder / picture, Path(args.input).stem)
    summary = {"output": args.output, "files": names, **summary}
    if args.compare and not args.json:
        facts = {key: value for key, value in summary.items() if not isinstance(value, dict)}
        print(as_text(facts), result.text(trees), sep="\n\n")
        return None
    return summary


def _check_options(args: argparse.Namespace) -> None:
    if args.compare and (args.wavelength is not None or args.penalty is not None):
        raise InputError(
            "--compare runs every method at its defaults: no --wavelength or --penalty"
        )
    if args.tree_prefix is not None and args.tree_prefix < 1:
        raise InputError("--tree-prefix is a number of characters, 1 or more")


def _inputs(args: argparse.Namespace) -> dict[str, Any]:
    """The arguments that `detrend` and `compare` share."""
    widths = gpupca.rings.read(args.input, precision=args.precision, encoding=args.encoding)
    offsets = None
    if args.pith_offsets:
        offsets = gpupca.rings.read_pith_offsets(args.pith_offsets, encoding=args.encoding)
    return {"widths": widths, "pith_offsets": offsets, "mean": args.mean}


def _detrend(args: argparse.Namespace, trees: Any) -> tuple[Any, list[str], dict[str, Any]]:
    """The result, the text of each file of ONE_METHOD, and the summary."""
    from gpupca.rings.files.writing import as_crn, as_csv

    how = {"method": args.method or "pca", "wavelength": args.wavelength, "penalty": args.penalty}
    result = gpupca.rings.detrend(**_inputs(args), **how)
    summary, index = result.summary(trees), result.chronology["index"]
    # The format has four columns for an index; one wild year must not stop the rest.
    beyond = index > 9.989
    if beyond.any():
        note = f"{beyond.sum()} indices do not fit chronology.crn, and are only in chronology.csv"
        summary["notes"] = [*summary.get("notes", ()), note]
    texts = [
        *map(as_csv, (result.indices, result.curves, result.chronology)),
        as_crn(result.chronology.assign(index=index.mask(beyond)), Path(args.input).stem),
        as_csv(result.series),
        as_csv(result.signal_strength(WINDOW, trees).set_index("first")),
    ]
    return result, texts, summary


def _compare(args: argparse.Namespace, trees: Any) -> tuple[Any, list[str], dict[str, Any]]:
    """The result, the text of each file of ALL_METHODS, and the summary."""
    from gpupca.rings.files.writing import as_csv

    result = gpupca.rings.compare(**_inputs(args))
    tables = {
        name: result.statistics(trees) if name == "statistics" else getattr(result, name)
        for name in (Path(file).stem for file in ALL_METHODS)
    }
    notes = list(dict.fromkeys(note for r in result.results.values() for note in r.notes))
    summary: dict[str, Any] = {"notes": notes} if notes else {}
    for name in ("statistics", "correlations", "low_correlations"):
        table = tables[name]
        summary[name] = table.astype(object).where(table.notna(), None).to_dict("index")
    return result, [as_csv(table) for table in tables.values()], summary


@contextmanager
def _folder(path: str) -> Iterator[Path]:
    """Made if need be, and taken away again if the work fails."""
    folder = Path(path).expanduser()
    try:
        new = [part for part in (folder, *folder.parents) if not part.exists()]
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        cause = (
            "it is a file, not a folder" if isinstance(error, FileExistsError) else error.strerror
        )
        raise OutputError(f"cannot write to {path}: {cause}") from error
    try:
        yield folder
    except BaseException:
        with suppress(OSError):
            for part in new:
                part.rmdir()
        raise
