"""gpupca check"""

import argparse
import json
import platform
import time
from collections.abc import Callable
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import gpupca
from gpupca.errors import DeviceError

if TYPE_CHECKING:
    from gpupca.backend import Device

PACKAGES = ("numpy", "scipy", "dask", "xarray", "h5py")
PRODUCT_SIZE = {"cpu": 1024, "cuda": 4096}
"""Square matrices of this size keep the device busy for some milliseconds."""
REPEATS = 3
"""The first call loads kernels and touches fresh memory, so a rate is the best of a few."""


def add_arguments(parser: argparse.ArgumentParser, name: str) -> None:
    parser.add_argument("--device", help="auto (default), cpu, cuda, cuda:N or cuda:all")


def run(args: argparse.Namespace) -> None:
    from gpupca import settings
    from gpupca.backend import select_device
    from gpupca.cli.check_cases import CASES, outcome
    from gpupca.results.text import as_list

    def say(text: str) -> None:
        if not args.json:
            print(text, flush=True)

    with gpupca.options(device=args.device):
        asked = settings.current().device
        device = select_device(asked)
        facts = {"device": device.description}
        if asked == "auto" and not device.is_gpu:
            facts["gpu"] = _why_no_gpu()
        versions, rates = _versions(device), _rates(device)
        say(as_list(facts | versions | rates) + "\n")
        outcomes = []
        for case in CASES:
            outcomes.append(outcome(case, device.name))
            say(_line(outcomes[-1]))
    failures = sum(not found["passed"] for found in outcomes)
    if args.json:
        report = {"versions": versions, "rates": rates, "checks": outcomes, "passed": not failures}
        print(json.dumps(facts | report, indent=2))
    if failures:
        raise DeviceError(f"{failures} of {len(outcomes)} checks failed on {device.description}")
    say(f"\nAll {len(outcomes)} checks passed on {device.description}.")


def _why_no_gpu() -> str:
    from gpupca.backend import select_device

    try:
        return f"{select_device('cuda').description} failed its first trial"
    except DeviceError as error:
        return str(error)


def _versions(device: "Device") -> dict[str, str]:
    own = {"gpupca": gpupca.__version__, "python": platform.python_version()}
    return own | {name: version(name) for name in PACKAGES} | device.versions()


def _rates(device: "Device") -> dict[str, float]:
    import numpy as np

    def billions_a_second(count: int, work: Callable[..., Any], *arguments: Any) -> float:
        seconds = []
        for _ in range(REPEATS):
            started = time.perf_counter()
            work(*arguments)
            device.wait()
            seconds.append(time.perf_counter() - started)
        return round(count / min(seconds) / 1e9, 1)

    size, xp, rates = PRODUCT_SIZE[device.name], device.xp, {}
    with device.active():
        for dtype in ("float32", "float64"):
            square = xp.ones((size, size), dtype)
            rates[f"{dtype}_GFLOP/s"] = billions_a_second(2 * size**3, xp.matmul, square, square)
        if device.is_gpu:
            staging = device.staging()
            pinned = staging("box", (device.box_bytes,), np.uint8)
            sending = device.send, pinned, staging, device.scratch()
            rates["to_GPU_GB/s"] = billions_a_second(pinned.nbytes, *sending)
    device.release()
    return rates


def _line(found: dict[str, Any]) -> str:
    if not found["passed"]:
        return f"FAILED  {found['name']}: {found['problem']}"
    return (
        f"ok      {found['name']:<44}  error {found['error']:.0e} of {found['tolerance']:.0e}"
        f"  {found['seconds']:5.2f} s  {found['MB/s']:5.0f} MB/s"
    )
