"""gpupca retain"""

import argparse
from typing import Any

import gpupca
from gpupca.cli import arguments, choices

RULES = ("variance", "scree", "kaiser", "broken-stick", "rule-n", "north")
MOST_ROWS = 40


def add_arguments(parser: argparse.ArgumentParser, name: str) -> None:
    choices.add_result(parser)
    add = parser.add_argument
    add("--rule", action="append", choices=RULES, help="only this one; repeatable")
    add("--fraction", type=float, default=0.9, help="of the variance (default: 0.9)")
    add("--window", type=int, default=20, help="modes in the scree plot (default: 20)")
    add("--threshold", type=float, action="append", metavar="T", help="Kaiser's (default: 1, 0.7)")
    add(
        "--among",
        choices=["cells", "modes"],
        help="what shares the variance (default: cells for Kaiser, modes for the broken stick)",
    )
    add("--data", nargs="+", metavar="INPUT", help="what was fitted: for red and resampled noise")
    add("--autocorrelation", type=float, metavar="R", help="of the red noise, instead of --data")
    add("--level", type=float, default=0.95, help="of Rule N (default: 0.95)")
    choices.add_draws(parser, 200)
    add("--effective-samples", type=float, metavar="N", help="of North (default: from each PC)")
    add("--largest-group", type=int, default=1, metavar="N", help="that North keeps (default: 1)")
    arguments.add_running(parser)


def run(args: argparse.Namespace) -> dict[str, Any] | None:
    from gpupca.analysis.interpretation.retention import decide
    from gpupca.analysis.interpretation.rule_n import NotApplicable

    result, found, skipped = gpupca.load(args.result), {}, {}
    with arguments.running(args):
        for title, (rule, settings) in _rules(args).items():
            try:
                found[title] = decide(result, rule, **settings)
            except NotApplicable as reason:
                skipped[title] = str(reason)
    if args.json:
        rules = {title: own.summary() for title, own in found.items()}
        return {"eigenvalues": result.variances.tolist(), "rules": rules, "skipped": skipped}
    print(_table(result, found))
    if notes := _notes(found, skipped):
        print(f"\n{notes}")
    return None


def _rules(args: argparse.Namespace) -> dict[str, tuple[str, dict[str, Any]]]:
    noisy = {"level": args.level, "draws": args.draws, "seed": args.seed}
    red = {"data": args.data, "autocorrelation": args.autocorrelation}
    north = {"effective_samples": args.effective_samples, "largest_group": args.largest_group}
    among = {"among": args.among} if args.among else {}
    rules = {
        f"variance {args.fraction:g}": ("variance", {"fraction": args.fraction}),
        "scree": ("scree", {"window": args.window}),
        **{
            f"kaiser {threshold:g}": ("kaiser", among | {"threshold": threshold})
            for threshold in args.threshold or (1, 0.7)
        },
        "broken-stick": ("broken-stick", among),
        "rule-n white": ("rule-n", noisy),
        "rule-n red": ("rule-n", noisy | red | {"noise": "red"}),
        "rule-n resampled": ("rule-n", noisy | {"noise": "resampled", "data": args.data}),
        "north": ("north", north),
    }
    return {title: own for title, own in rules.items() if own[0] in (args.rule or RULES)}


def _table(result: Any, found: dict[str, Any]) -> str:
    """A column for each rule, with a mark for each mode that it keeps."""
    count = min(result.modes, MOST_ROWS)
    variances = result.variances[:count]
    columns = [
        ["", "mode", *map(str, range(1, count + 1)), "keeps"],
        ["", "eigenvalue", *(f"{value:.5g}" for value in variances), ""],
        ["", "fraction", *(f"{value:.4f}" for value in variances / result.total), ""],
    ]
    for title, own in found.items():
        rule, _, variant = title.partition(" ")
        marks = ["x" if mode < own.modes else "." for mode in range(count)]
        columns.append([rule, variant, *marks, f"{own.modes}" if own.decided else f"{own.modes}+"])
    widths = [max(map(len, column)) for column in columns]
    lines = ["  ".join(map(str.rjust, row, widths)).rstrip() for row in zip(*columns, strict=True)]
    return "\n".join(lines)


def _notes(found: dict[str, Any], skipped: dict[str, str]) -> str:
    notes = [f"+ {own.advice}" for own in found.values() if not own.decided][:1]
    groups = found["north"].groups if "north" in found else []
    if mixed := [f"{group[0]}-{group[-1]}" for group in groups if len(group) > 1]:
        notes.append(f"north: these modes cannot be told apart: {', '.join(mixed)}")
    return "\n".join([*notes, *dict.fromkeys(skipped.values())])
