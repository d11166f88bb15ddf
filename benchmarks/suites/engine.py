"""From a file to 20 weighted modes."""

from benchmarks import machine
from benchmarks.fields import Spec
from benchmarks.harness import Bench
from benchmarks.on_card import on_card
from benchmarks.tuning import measure_tuned
from gpupca.bench import gpu_peers, peers
from gpupca.bench.timing import Row

MODES = 20
CPU_CASES = {
    "monthly": Spec(1000, 360, 720),
    "compressed": Spec(1000, 360, 720, compressed=True),
    "daily": Spec(8000, 180, 360, daily=True),
}
GPU_CASES = {
    "plain-8GB": Spec(2000, 720, 1440),
    "compressed-2GB": Spec(2000, 360, 720, compressed=True),
}
ON_CARD = {"on-card-wide-20GB": (10_000, 500, 1000), "on-card-tall-20GB": (500_000, 100, 100)}


def run(bench: Bench) -> None:
    on_gpu = bench.device == "cuda"
    for case, shape in ON_CARD.items() if on_gpu else ():
        if both := bench.measure(case, "both", on_card, shape, MODES, runs=1):
            if "_rows" in both:
                bench.rows.pop()
            for name, row in both.get("_rows", {}).items():
                bench.add(case, name, **row)
    limits: Row | None = None
    for case, spec in (GPU_CASES if on_gpu else CPU_CASES).items():
        if not bench.wants(case):
            continue
        path = spec.path(bench.folder)
        bench.cache_only(path)
        task = bench.task(path)
        limits = limits or measure_limits(bench, path)
        ours = bench.measure(case, "gpupca", peers.ours, task, MODES)
        if ours and "seconds" in ours:
            ours["over_floor"] = ours["seconds"] / floor(spec, MODES, path.stat().st_size, limits)
        if on_gpu:
            bench.measure(case, "h5py + torch", gpu_peers.torch_lowrank, task, MODES, runs=2)
            bench.measure(case, "Dask + CuPy", gpu_peers.dask_compressed, task, MODES, runs=2)
            bench.measure(case, "cuML", gpu_peers.cuml_truncated, task, MODES, runs=2)
        else:
            measure_tuned(bench, case, path, MODES)
            bench.measure(case, "scikit-learn", peers.scikit_learn, task, MODES, runs=2)
            bench.measure(case, "NumPy Gram script", peers.numpy_gram, task, MODES, runs=2)
            bench.measure(case, "Dask svd_compressed", peers.dask_compressed, task, MODES, runs=1)
            bench.measure(case, "xeofs", peers.xeofs_eof, task, MODES, runs=1)
            if spec.times <= 2000:
                bench.measure(case, "eofs", peers.eofs_eof, task, MODES, runs=1)
        bench.score(case, path, MODES)


def measure_limits(bench: Bench, path: object) -> Row:
    aside = Bench(bench.folder, bench.device)
    row = aside.measure("machine", "limits", machine.limits, path, bench.device, runs=1) or {}
    rates = {name: rate for name, rate in row.items() if "/s" in name}
    bench.add("machine", "limits", note=", ".join(f"{v:.4g} {k}" for k, v in rates.items()))
    return rates


def floor(spec: Spec, modes: int, file_bytes: int, limits: Row, weight: float = 1) -> float:
    """Seconds to read, inflate and store the field, and to multiply it as the cheaper method must.

    That is the Gram matrix, or five passes of two products with 12 more vectors than modes.
    Where the modes reach into the noise, five passes leave errors of 10%, so only the first counts.
    `weight` is the matrix's size over that of float32 with the field's land.
    """
    values = spec.times * spec.lats * spec.lons
    valid = (1 - spec.climate.land) * values * weight
    gram = min(spec.times, valid / spec.times) + 2 * modes
    operations = valid * (gram if spec.decay >= 2 else min(20 * (modes + 12), gram))
    seconds = file_bytes / limits["read_GB/s"] + operations / limits["GFLOP/s"]
    seconds += spec.compressed * 4 * values / limits["inflate_GB/s"]
    on_gpu = "to_GPU_GB/s" in limits
    return (
        seconds
        + (4 * values / limits["to_GPU_GB/s"] if on_gpu else 4 * valid / limits["copy_GB/s"])
    ) / 1e9
