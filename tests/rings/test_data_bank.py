"""Against NOAA's tables, dplR's published figures and dplPy."""

import json
import tarfile

import numpy as np
import pandas as pd
import pytest

from gpupca import rings

SITES = ["bra014", "ca533", "cana209", "co021", "kyrg014", "nj001", "va024", "wa082"]


@pytest.fixture(scope="module")
def published(real_data):
    return json.loads((real_data / "ref/published_values.json").read_text())


@pytest.mark.parametrize("site", SITES)
def test_reading_agrees_with_noaa(real_data, site):
    ours = rings.read(real_data / f"rings/{site}.rwl")
    path = real_data / f"ref/noaa_tables/{site}-rwl-noaa.txt"
    noaa = pd.read_csv(
        path, sep="\t", comment="#", index_col=0, encoding="latin-1", na_values=-99.99
    )
    noaa = noaa.rename(columns=lambda name: name.removesuffix("_raw"))
    np.testing.assert_array_equal(rings.read(path), noaa)
    if site in ("kyrg014", "wa082"):  # NOAA writes gaps as absent rings.
        noaa = noaa.mask(ours.isna() & (noaa == 0))
    if site == "kyrg014":  # NOAA ignores this stretch's own stop marker.
        noaa.loc[:1899, "kok3a"] /= 10
    if site == "cana209":  # The .rwl file starts later.
        noaa.loc[:1819, "EGL101A"] = np.nan
    if site == "va024":  # NOAA has zeros for the two lines that hold a tab.
        noaa.loc[1930:1939, "25B"] += np.array([108, 97, 70, 65, 65, 54, 54, 47, 37, 47]) / 100
        noaa.loc[1940:1949, "12A"] += (
            np.array([336, 430, 292, 193, 162, 144, 51, 80, 94, 151]) / 100
        )
    assert list(ours) == list(noaa)
    assert list(ours.index) == list(noaa.index)
    np.testing.assert_allclose(ours, noaa, rtol=1e-12)


def test_the_negative_exponential_matches_dplr(real_data, published):
    widths, expected = rings.read(real_data / "rings/ca533.csv"), published["ca533"]
    summary = rings.detrend(widths, "negexp").summary()
    assert (summary["rings"], summary["absent_rings"]) == (23276, expected["absent_rings"])
    # dplR turns an absent ring into 0.001 mm.
    fit = rings.detrend(widths.replace(0, 0.001), "negexp").series.loc["CAM011"]
    assert fit[["a", "b", "k"]].to_dict() == pytest.approx(expected["CAM011_ModNegExp"], rel=2e-5)


def test_the_regional_curve_matches_dplr(real_data, published):
    offsets = rings.read_pith_offsets(real_data / "rings/gp_po.csv")
    result = rings.detrend(rings.read(real_data / "rings/gp_rwl.csv"), "rcs", pith_offsets=offsets)
    expected = published["gp"]
    np.testing.assert_allclose(
        result.age_curve["width"][:5], expected["regional_curve_first5"], 1e-9
    )
    np.testing.assert_allclose(
        result.indices.loc[1640:1642, "01A"], expected["rwi_01A_1640_1642"], 1e-6
    )


@pytest.mark.parametrize("site", [*SITES, "ca667"])
def test_real_curves_are_sane(real_data, site):
    widths = rings.read(real_data / f"rings/{site}.rwl")
    result = rings.detrend(widths)
    assert (result.curves.min() > 0.5 * widths.rolling(20).mean().min()).all()
    assert result.indices.max(axis=None) < 12
    if site == "ca667":
        assert (widths.shape, widths.index[0], widths.count().sum()) == ((4655, 311), -2649, 142507)


def test_the_whole_bank_is_read_and_gets_few_great_trends(real_data, tmp_path):
    def doubles(widths, method):
        index = rings.detrend(widths, method).chronology.query("depth >= 5")["index"].to_numpy()
        first, _, _, last = np.array_split(index, 4)
        return not 0.5 < last.mean() / first.mean() < 2

    sites = []
    with tarfile.open(real_data / "rings/bank.tar.xz") as bank:
        for member in bank:
            (tmp_path / "site.rwl").write_bytes(bank.extractfile(member).read())
            sites.append(rings.read(tmp_path / "site.rwl"))
    deep = [site for site in sites if site.shape[1] >= 8]
    ours, regional = (sum(doubles(site, method) for site in deep) for method in ("pca", "rcs"))
    assert len(sites) == 120
    assert ours <= regional


@pytest.mark.filterwarnings("ignore")
def test_the_spline_and_the_biweight_match_dplpy(stand, tmp_path):
    dplpy = pytest.importorskip("dplpy")
    rings.write(stand.widths, tmp_path / "site.rwl")
    widths = dplpy.readers(str(tmp_path / "site.rwl"), verbose=False)
    np.testing.assert_allclose(widths, stand.widths)
    ours, theirs = rings.detrend(widths, "spline"), dplpy.detrend(widths, fit="Spline")
    np.testing.assert_allclose(ours.indices, theirs, rtol=1e-6)
    chronology = dplpy.chron(theirs, plot=False)
    np.testing.assert_allclose(ours.chronology["index"], chronology.iloc[:, 0], rtol=1e-5)
