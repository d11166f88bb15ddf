"""gpupca rings"""

import argparse
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gpupca
from gpupca.cli import arguments
from gpupca.errors import GpupcaError, InputError, OutputError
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
CROSSDATING = ("crossdating.csv", "segments.csv")
CHRONOLOGY_OPTIONS = ("residual", "stabilize", "min_depth", "min_sss", "confidence")
WINDOW = 50
LARGEST_CRN_INDEX = 9.989
"""The format has four columns for an index in thousandths, and 9990 marks a missing one."""


def add_arguments(parser: argparse.ArgumentParser, name: str) -> None:
    add = parser.add_argument
    add(
        "input",
        nargs="+",
        metavar="INPUT",
        help="ring widths: Tucson .rwl files, CSV tables in mm, or a folder of .rwl files",
    )
    add("-o", "--output", required=True, metavar="DIR", help="the folder to write to")
    add("--figure", default="png", choices=["png", "pdf", "svg", "none"], help="default: png")
    add("--fits", action="store_true", default=None, help="also draw each series with its curve")
    add("--crossdate", action="store_true", help="also check each series against the others")
    add("--segment", type=int, metavar="YEARS", help="the length for --crossdate (default: 50)")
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
    add("--keep-wild", action="store_true", help="keep rings far wider than their neighbours")
    add = parser.add_argument_group("the chronology").add_argument
    add("--residual", action="store_true", default=None, help="prewhiten each series first")
    add("--stabilize", action="store_true", default=None, help="adjust the variance for depth")
    add("--min-depth", type=int, metavar="N", help="keep the years with at least N series")
    add(
        "--min-sss",
        type=float,
        metavar="SSS",
        help="keep those with this subsample signal strength",
    )
    add("--confidence", type=float, metavar="LEVEL", help="of the band (default: 0.95)")
    add(
        "--correlation",
        default="spearman",
        choices=["spearman", "pearson"],
        help="for rbar and EPS (default: spearman, as in dplR)",
    )
    add(
        "--tree-prefix",
        metavar="N",
        help="series whose names share N first characters are cores of one tree; "
        "'auto' finds them, as the band does by default",
    )
    add = parser.add_argument_group("how to read").add_argument
    add("--precision", type=float, metavar="MM", help="0.01 or 0.001, if a stop marker is missing")
    add("--encoding", default="utf-8", help="of the input, such as cp1252 (default: utf-8)")


def run(args: argparse.Namespace) -> dict[str, Any] | None:
    _check_options(args)
    if len(args.input) > 1 or Path(args.input[0]).expanduser().is_dir():
        return _many_sites(args)
    result, summary = _site(args, args.input[0], args.output, args.input)
    if args.compare and not args.json:
        facts = {key: value for key, value in summary.items() if not isinstance(value, dict)}
        print(result.text(_trees(args), args.correlation), as_text(facts), sep="\n\n")
        return None
    return summary


def _check_options(args: argparse.Namespace) -> None:
    from gpupca.rings.chronologies import Settings

    for_one_method = arguments.given(args, ("wavelength", "penalty", "fits", *CHRONOLOGY_OPTIONS))
    if args.compare and for_one_method:
        options = " or ".join(f"--{name.replace('_', '-')}" for name in for_one_method)
        raise InputError(f"--compare runs every method at its defaults: no {options}")
    if args.segment is not None and not args.crossdate:
        raise InputError("--segment is for --crossdate")
    if args.tree_prefix is not None and not re.fullmatch(r"auto|[1-9]\d*", args.tree_prefix):
        raise InputError("--tree-prefix is a number of characters, 1 or more, or 'auto'")
    Settings(**arguments.given(args, CHRONOLOGY_OPTIONS))


def _trees(args: argparse.Namespace) -> Any:
    if args.tree_prefix in (None, "auto"):
        return args.tree_prefix
    return lambda name: name[: int(args.tree_prefix)]


def _many_sites(args: argparse.Namespace) -> dict[str, Any]:
    """A folder for each site, and a table of them all. One that fails does not stop the rest."""
    import pandas as pd

    from gpupca.rings.files.writing import as_csv

    sites, rows, errors = _site_files(args.input), {}, {}
    # Only a table could have the name of another site's output.
    tables = [path for path in sites.values() if path.lower().endswith(".csv")]
    with _folder(args.output) as folder:
        check_output(folder / "sites.csv", filter(None, [*sites.values(), args.pith_offsets]))
        for name, path in sites.items():
            try:
                _, summary = _site(args, path, str(folder / name), [path, *tables])
            except GpupcaError as error:
                errors[name] = str(error)
                rows[name] = {"error": str(error)}
            else:
                rows[name] = _row(summary)
        table = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="site"))
        with atomic(folder / "sites.csv") as temporary:
            temporary.write_text(as_csv(table), "utf-8")
    if errors:
        name, cause = next(iter(errors.items()))
        raise InputError(
            f"{len(errors)} of {len(sites)} sites failed, as {folder / 'sites.csv'} shows; "
            f"the first is {name}: {cause}"
        )
    return {"output": args.output, "sites": len(sites), "files": ["sites.csv", *sites]}


def _site_files(inputs: list[str]) -> dict[str, str]:
    """Each site's file, by the name of its folder of results."""
    paths = []
    for given in inputs:
        path = Path(given).expanduser()
        if not path.is_dir():
            paths.append(path)
        elif found := sorted(path.glob("[!.]*.[rR][wW][lL]")):
            paths += found
        else:
            raise InputError(f"the folder {given} holds no .rwl file")
    # Some file systems do not tell capitals apart.
    taken: dict[str, Path] = {}
    for path in paths:
        if (other := taken.setdefault(path.stem.casefold(), path)) != path:
            raise InputError(f"{other} and {path} would share the folder {path.stem}; rename one")
    return {path.stem: str(path) for path in paths}


def _row(summary: dict[str, Any]) -> dict[str, Any]:
    """A site's summary, with one value in each cell."""
    row: dict[str, Any] = {}
    for key, value in summary.items():
        if key == "statistics":
            row |= {f"{m}_{name}": v for m, own in value.items() for name, v in own.items()}
        elif key not in ("output", "files") and not isinstance(value, dict):
            row[key] = "; ".join(value) if isinstance(value, list) else value
    return row


def _site(
    args: argparse.Namespace, path: str, output: str, inputs: list[str]
) -> tuple[Any, dict[str, Any]]:
    """Write one site's files. Gives the result and its summary."""
    title, picture = Path(path).stem, f"{'comparison' if args.compare else 'figure'}.{args.figure}"
    tables = list(ALL_METHODS if args.compare else ONE_METHOD)
    if args.crossdate:
        tables += CROSSDATING
    names = list(tables)
    if args.figure != "none":
        names.append(picture)
    if args.fits:
        names.append("fits.pdf")
    with _folder(output) as folder:
        for name in names:
            check_output(folder / name, filter(None, [*inputs, args.pith_offsets]))
        common = _inputs(args, path)
        analysis = _compare(args, common) if args.compare else _detrend(args, common, title)
        if args.crossdate:
            _add_crossdating(analysis, args, common["widths"])
        # No file replaces an older one until all are written.
        with ExitStack() as stack:
            for name, text in zip(tables, analysis.texts, strict=True):
                stack.enter_context(atomic(folder / name)).write_text(text, "utf-8")
            if args.fits:
                analysis.result.plot_series(folder / "fits.pdf", title)
            if args.figure != "none":
                analysis.draw(folder / picture, title)
    return analysis.result, {"output": output, "files": names, **analysis.summary}


class _Analysis(NamedTuple):
    result: Any
    texts: list[str]
    """Of each file of ONE_METHOD or of ALL_METHODS."""
    summary: dict[str, Any]
    draw: Callable[[Path, str], Any]


def _inputs(args: argparse.Namespace, path: str) -> dict[str, Any]:
    """The arguments that `detrend` and `compare` share."""
    widths = gpupca.rings.read(path, precision=args.precision, encoding=args.encoding)
    offsets = None
    if args.pith_offsets:
        offsets = gpupca.rings.read_pith_offsets(args.pith_offsets, encoding=args.encoding)
    return {
        "widths": widths,
        "pith_offsets": offsets,
        "mean": args.mean,
        "keep_wild": args.keep_wild,
    }


def _detrend(args: argparse.Namespace, common: dict[str, Any], site: str) -> _Analysis:
    from gpupca.rings.files.writing import as_crn, as_csv

    result = gpupca.rings.detrend(
        **common, **arguments.given(args, ("method", "wavelength", "penalty"))
    )
    trees, settings = _trees(args), arguments.given(args, CHRONOLOGY_OPTIONS)
    chronology = result.chronology_with(trees=trees, **settings)
    summary, index = result.summary(trees, args.correlation) | settings, chronology["index"]
    if args.min_depth or args.min_sss:
        summary["years_kept"] = f"{index.index[0]} to {index.index[-1]}"
    # One wild year must not stop the rest.
    beyond = (index > LARGEST_CRN_INDEX) | (index < 0)
    if beyond.any():
        note = f"{beyond.sum()} indices do not fit chronology.crn, and are only in chronology.csv"
        summary["notes"] = [*summary.get("notes", ()), note]
    texts = [
        *map(as_csv, (result.indices, result.curves, chronology)),
        as_crn(chronology.assign(index=index.mask(beyond)), site),
        as_csv(result.series),
        as_csv(result.signal_strength(WINDOW, trees, args.correlation).set_index("first")),
    ]
    draw = partial(result.plot, trees=trees, correlation=args.correlation, **settings)
    return _Analysis(result, texts, summary, draw)


def _compare(args: argparse.Namespace, common: dict[str, Any]) -> _Analysis:
    from gpupca.rings.files.writing import as_csv

    result = gpupca.rings.compare(**common)
    tables = {Path(file).stem: getattr(result, Path(file).stem) for file in ALL_METHODS}
    tables["statistics"] = result.statistics(_trees(args), args.correlation)
    notes = list(dict.fromkeys(note for r in result.results.values() for note in r.notes))
    summary: dict[str, Any] = {"notes": notes} if notes else {}
    for name in ("statistics", "correlations", "low_correlations"):
        table = tables[name]
        summary[name] = table.astype(object).where(table.notna(), None).to_dict("index")
    return _Analysis(result, [as_csv(table) for table in tables.values()], summary, result.plot)


def _add_crossdating(analysis: _Analysis, args: argparse.Namespace, widths: Any) -> None:
    from gpupca.rings.files.writing import as_csv

    dating = gpupca.rings.crossdate(widths, **arguments.given(args, ["segment"]))
    analysis.texts.extend([as_csv(dating.series), as_csv(dating.segments.set_index("series"))])
    analysis.summary.update(dating.summary())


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
