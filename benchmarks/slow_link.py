"""The job that slow_link.sh times: python -m benchmarks.slow_link ADDRESS WORKERS MBIT_A_SECOND."""

import json
import sys
import tempfile
from pathlib import Path

import distributed
import numpy as np
import psutil

import gpupca
from benchmarks.fields import Spec

FIELDS = {"maps": Spec(1000, 180, 360, True), "series": Spec(1000, 180, 360, True, (1000, 6, 6))}
MODES = 20


def bytes_on_links() -> np.ndarray:
    """For each worker, in both directions."""
    links = psutil.net_io_counters(pernic=True)
    ports = (links[name] for name in sorted(links) if name.startswith("port"))
    return np.array([port.bytes_sent + port.bytes_recv for port in ports])


def main(address: str, workers: str, rate: str) -> None:
    folder = Path(tempfile.gettempdir(), "gpupca-benchmarks")
    folder.mkdir(exist_ok=True)
    with distributed.Client(address, timeout=120) as client:
        client.wait_for_workers(int(workers), timeout=120)
        for chunks, spec in FIELDS.items():
            path = spec.path(folder)
            # The workers' first job also imports gpupca.
            gpupca.eof(gpupca.open_field(path).select(lat=(0, 2)), 1)
            before = bytes_on_links()
            run = gpupca.eof(path, MODES).run
            busiest = float((bytes_on_links() - before).max())
            row = {"chunks": chunks, "Mbit/s": int(rate), "passes": run.passes}
            row |= {"seconds": round(run.seconds, 2), "MB_on_busiest_link": round(busiest / 1e6, 1)}
            print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
