"""python -m benchmarks.chart: draws docs/performance.png from the saved figures."""

import json
from pathlib import Path

from matplotlib.figure import Figure

HERE = Path(__file__).parent


def main() -> None:
    reports = [
        json.loads((HERE / f"results/engine-{device}.json").read_text())
        for device in ("cpu", "cuda")
    ]
    figure = Figure((11, 5.2), layout="constrained")
    for part, report, titles in zip(
        figure.subfigures(2, 1, height_ratios=[3, 2]), reports, (3, 4), strict=True
    ):
        part.suptitle(f"Seconds for 20 modes, on {report['machine']}", fontweight="bold")
        rows = [row for row in report["rows"] if "seconds" in row]
        cases = dict.fromkeys(row["case"] for row in rows)
        for axes, case in zip(part.subplots(1, titles), cases, strict=True):
            own = sorted((row for row in rows if row["case"] == case), key=lambda r: -r["seconds"])
            colours = ["#1f6fb4" if "gpupca" in row["contender"] else "#b4b4b4" for row in own]
            bars = axes.barh(
                [r["contender"] for r in own], [r["seconds"] for r in own], color=colours
            )
            axes.bar_label(bars, fmt="%.3g", padding=2, fontsize=8)
            axes.set(title=case, xticks=[], xlim=(0, 1.25 * own[0]["seconds"]))
            axes.tick_params(labelsize=8, length=0)
            axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(HERE.parent / "docs/performance.png", dpi=90)


if __name__ == "__main__":
    main()
