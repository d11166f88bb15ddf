"""This module holds two made-up analyses. One registry line must give each all the rest."""

import json
import subprocess
import sys
from dataclasses import dataclass
from typing import Any, Literal

import h5py
import numpy as np
import pytest
import xarray as xr

import gpupca
from gpupca.analysis.relatives.combination import Combination, CombinedResult
from gpupca.analysis.relatives.paired import PairedResult, joint_run, on_shared_times
from gpupca.field.labels import label_modes
from gpupca.registry import ANALYSES, Analysis, saved_kinds
from tests.helpers import climate, write_netcdf

FIELD, OTHER = climate(48, 5, 6), climate(48, 3, 4, seed=1).rename("rain")


@dataclass(frozen=True, eq=False, repr=False)
class SortedResult(CombinedResult):
    kind = "by_memory"
    PATTERNS = "eofs", "EOFs"
    SERIES = "pcs", "PCs"
    SETTINGS = "max_lag", "others"
    NUMBERS = ("lagged_product",)

    max_lag: int
    others: list

    @property
    def lagged_product(self):
        return label_modes(products(self.combination.series, self.max_lag), "lagged_product")


def products(series, lag):
    return (series[lag:] * series[:-lag]).sum(axis=0) / (series**2).sum(axis=0)


def by_memory(
    data: Any,
    max_lag: int,
    pca_modes: int = 4,
    *,
    cutoff: float | None = 1.5,
    shape: Literal["flat", "round"] = "flat",
    center: bool = True,
    bold: bool = False,
    seed: int = 0,
) -> SortedResult:
    """EOFs in the order of their memory.

    Args:
        max_lag: in time steps, at which 100% of
            the memory is taken.
        center: remove the mean.
        seed: as for `eof`.

    Example:
        pca_modes: this is not its help
    """
    basis = gpupca.eof(data, pca_modes, center=center, seed=seed)
    order = np.argsort(-products(basis.scores, max_lag))
    others = [cutoff, shape, center, bold]
    return SortedResult(basis.run, Combination.of(basis)[order], max_lag, others)


@dataclass(frozen=True, eq=False, repr=False)
class BesideResult(PairedResult):
    kind = "beside"
    PATTERNS = "EOFs"
    SERIES = "PCs"
    NUMBERS = ("variance_ratio",)

    @property
    def variance_ratio(self):
        return label_modes(self.left.variances / self.right.variances, "variance_ratio")


def beside(predictor: Any, target: Any, modes: int) -> BesideResult:
    def fit(fields):
        return [gpupca.eof(field, modes) for field in fields]

    (left, right), shift, unpaired = on_shared_times(predictor, target, 0, "beside", fit)
    run = joint_run(left.run, right.run, unpaired)
    return BesideResult(run, Combination.of(left), Combination.of(right), 0, shift)


@pytest.fixture
def registered(monkeypatch, tmp_path):
    monkeypatch.setitem(ANALYSES, "by_memory", Analysis(__name__, "sorted EOFs", "SortedResult"))
    monkeypatch.setitem(ANALYSES, "beside", Analysis(__name__, "two sets, apart", "BesideResult"))
    monkeypatch.chdir(tmp_path)
    write_netcdf(tmp_path / "sst.nc", FIELD)
    write_netcdf(tmp_path / "rain.nc", OTHER)


def titles(result):
    figure = gpupca.plot.sheet(result)
    return [figure.get_suptitle(), *(axes.get_title("left") for axes in figure.axes)]


def test_an_analysis_of_one_field(registered, cli):
    assert gpupca.by_memory is by_memory and "by_memory" in dir(gpupca)
    status, out, _ = cli("by-memory", "sst.nc", "--max-lag", 2, "--detrend", "-o", "r.nc", "--json")
    expected = by_memory(gpupca.open_field(FIELD).detrend(), 2)
    assert status == 0 and json.loads(out)["max_lag"] == 2
    np.testing.assert_allclose(json.loads(out)["lagged_product"], expected.lagged_product, 1e-4)

    loaded = gpupca.load("r.nc")
    assert type(loaded) is SortedResult and loaded.others == [1.5, "flat", True, False]
    xr.testing.assert_allclose(loaded.patterns, expected.patterns, atol=1e-5)
    assert {"eofs", "pcs", "lagged_product"} <= set(xr.load_dataset("r.nc"))

    shown = titles(loaded)
    assert shown[0].startswith("Sorted EOFs: ") and shown.count("sst, pattern") == 4
    assert f"Mode 2: lagged product {float(loaded.lagged_product[1]):.3g}" in shown
    assert cli("plot", "r.nc", "-o", "r.png", "--dpi", 30)[0] == 0
    assert cli("project", "r.nc", "sst.nc", "-o", "pcs.nc")[0] == 0
    np.testing.assert_allclose(xr.load_dataset("pcs.nc").pcs, expected.series, atol=1e-3)


def test_an_analysis_of_two_fields(registered, cli):
    words = ["--modes", 2, "--target-select", "lat=0:90", "-o", "r.nc"]
    assert cli("beside", "sst.nc", "rain.nc", *words)[0] == 0
    loaded = gpupca.load("r.nc")
    ratios = gpupca.eof(FIELD, 2).variances
    ratios = ratios / gpupca.eof(gpupca.open_field(OTHER).select(lat=(0, 90)), 2).variances
    np.testing.assert_allclose(loaded.summary()["variance_ratio"], ratios, 1e-4)
    shown = titles(loaded)
    assert shown[0].startswith("Two sets: ") and f"variance ratio {ratios[0]:.3g}" in shown[3]
    assert cli("plot", "r.nc", "-o", "r.png", "--dpi", 30)[0] == 0
    assert "overwrite the input" in cli("beside", "sst.nc", "rain.nc", *words[:-1], "rain.nc")[2]


def test_options_follow_the_signature(registered, cli):
    words = ["by_memory", "sst.nc", "-o", "r.nc"]
    options = ["--cutoff", "none", "--shape", "round", "--no-center", "--bold", "--pca-modes", 2]
    assert cli(*words, "--max-lag", 1, *options)[0] == 0
    loaded = gpupca.load("r.nc")
    assert (loaded.modes, loaded.others) == (2, [None, "round", False, True])
    assert "required: --max-lag" in cli(*words)[2]
    for wrong in (["--cutoff", "x"], ["--shape", "square"], ["--pca-modes", "0.5"]):
        status, _, error = cli(*words, "--max-lag", 1, *wrong)
        assert status == 2 and wrong[0] in error and error.count("\n") == 1


def test_help_follows_the_docstring(registered, cli):
    assert "sorted EOFs" in cli("--help")[1]
    text = " ".join(cli("by_memory", "--help")[1].split())
    assert "--max-lag N in time steps, at which 100% of the memory is taken " in text
    assert "--no-center do not remove the mean" in text
    assert "--seed N of the random start (default: 0)" in text and "not its help" not in text


@pytest.mark.parametrize("kind", ["by_memory", "fill", "rotate", "os.system"])
def test_a_file_chooses_only_among_registered_results(kind, tmp_path):
    by_memory(FIELD, 1).save(tmp_path / "r.nc")
    with h5py.File(tmp_path / "r.nc", "r+") as file:
        file.attrs["gpupca_kind"] = np.bytes_(kind)
    with pytest.raises(gpupca.GpupcaError, match="unknown kind"):
        gpupca.load(tmp_path / "r.nc")


def test_each_line_names_what_exists(cli):
    for name in ANALYSES:
        assert getattr(gpupca, name).__name__ == name and cli(name, "--help")[0] == 0
    for kind, entry in saved_kinds().items():
        assert entry.member(entry.result).kind == kind


def test_the_list_of_commands_imports_no_analysis():
    program = (
        "import sys, gpupca.cli\n"
        "try: gpupca.cli.main(['--help'])\n"
        "finally: print(*{'numpy', 'gpupca.analysis'} & set(sys.modules), file=sys.stderr)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "hilbert_eof" in done.stdout and done.stderr == "\n"
