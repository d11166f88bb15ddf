"""python -m benchmarks [SUITE...]: make the data, run gpupca and its peers, print the figures."""

import argparse
import importlib
import json
import pkgutil
import tempfile
from pathlib import Path

from benchmarks import machine, suites
from benchmarks.harness import Bench, table


def main() -> None:
    names = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(names)}, or all")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument(
        "--data", type=Path, default=Path(tempfile.gettempdir(), "gpupca-benchmarks")
    )
    parser.add_argument(
        "--only", default="", metavar="'CASE CONTENDER'", help="regular expressions"
    )
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--timeout", type=float, default=600, help="seconds for each contender")
    parser.add_argument("--json", type=Path, metavar="DIR", help="write SUITE-DEVICE.json here")
    args = parser.parse_args()
    chosen = names if args.suites == ["all"] else args.suites or ["engine"]
    if unknown := set(chosen) - set(names):
        parser.error(f"no suite {unknown.pop()!r}")
    args.data.mkdir(parents=True, exist_ok=True)
    for name in chosen:
        bench = Bench(args.data, args.device, args.repeats, args.timeout, args.only)
        importlib.import_module(f"benchmarks.suites.{name}").run(bench)
        report = {"suite": name, "machine": machine.describe(args.device), "rows": bench.report()}
        print(f"\n{name}, on {report['machine']}\n\n{table(bench.report())}", flush=True)
        folder = args.json or args.data
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{name}-{args.device}.json").write_text(json.dumps(report, indent=1) + "\n")


if __name__ == "__main__":
    main()
