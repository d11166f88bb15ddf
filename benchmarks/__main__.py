"""python -m benchmarks [SUITE...]: make the data, run gpupca and its peers, print the figures."""

import argparse
import compileall
import importlib
import json
import pkgutil
import sys
import tempfile
from pathlib import Path

import gpupca
from benchmarks import machine, suites
from benchmarks.harness import Bench
from gpupca.bench.table import table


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
    parser.add_argument(
        "--json",
        type=Path,
        metavar="DIR",
        help="write SUITE-DEVICE.json here; --only updates its rows",
    )
    args = parser.parse_args()
    chosen = names if args.suites == ["all"] else args.suites or ["engine"]
    if unknown := set(chosen) - set(names):
        parser.error(f"no suite {unknown.pop()!r}")
    # As pip does for the peers. Every process of a clone might otherwise compile its modules anew.
    compileall.compile_dir(Path(gpupca.__file__).parent, quiet=1)
    args.data.mkdir(parents=True, exist_ok=True)
    for name in chosen:
        bench = Bench(args.data, args.device, args.repeats, args.timeout, args.only)
        importlib.import_module(f"benchmarks.suites.{name}").run(bench)
        heading = {
            "suite": name,
            "version": gpupca.__version__,
            "machine": machine.describe(args.device),
        }
        print(f"\n{name}, on {heading['machine']}\n\n{table(bench.report())}", flush=True)
        folder = args.json or args.data
        folder.mkdir(parents=True, exist_ok=True)
        save(bench, heading, folder / f"{name}-{args.device}.json")


def save(bench: Bench, heading: dict[str, str], path: Path) -> None:
    """A run of some rows keeps the file's others, if they are of this machine and version."""
    earlier = json.loads(path.read_text()) if bench.only and path.exists() else {}
    if earlier and not bench.rows:
        return
    if earlier and any(earlier.get(key) != value for key, value in heading.items()):
        print(f"{path} was of another machine or version, and is replaced", file=sys.stderr)
        earlier = {}
    report = heading | {"rows": bench.report(earlier.get("rows"))}
    path.write_text(json.dumps(report, indent=1) + "\n")


if __name__ == "__main__":
    main()
