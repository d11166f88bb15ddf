import json
import subprocess
import sys

import pandas as pd
import pytest

from gpupca import GpupcaError, rings


@pytest.fixture
def site(stand, tmp_path):
    rings.write(stand.widths.iloc[:, :12], tmp_path / "$x_{$.rwl")
    return tmp_path / "$x_{$.rwl"


def test_one_method(cli, site, tmp_path):
    out = tmp_path / "new/out"
    status, text, _ = cli("rings", site, "-o", out, "--json")
    summary, expected = json.loads(text), rings.detrend(rings.read(site))
    assert (status, summary["series"], summary["method"]) == (0, 12, "pca")
    assert sorted(summary["files"]) == sorted(path.name for path in out.iterdir())
    pd.testing.assert_frame_equal(rings.read(out / "indices.csv"), expected.indices)
    pd.testing.assert_frame_equal(rings.read(out / "curves.csv"), expected.curves)
    pd.testing.assert_frame_equal(
        pd.read_csv(out / "chronology.csv", index_col=0), expected.chronology
    )
    assert (out / "figure.png").read_bytes().startswith(b"\x89PNG")


def test_settings_reach_the_method(cli, site, tmp_path):
    widths = rings.read(site)
    offsets = pd.Series(range(1, 13), widths.columns)
    offsets.to_csv(tmp_path / "po.csv", header=["pith_offset"])
    words = "--method rcs --mean arithmetic --wavelength 80 --figure none --tree-prefix 4 --json"
    _, text, _ = cli(
        "rings", site, "-o", tmp_path, "--pith-offsets", tmp_path / "po.csv", *words.split()
    )
    expected = rings.detrend(widths, "rcs", pith_offsets=offsets, mean="arithmetic", wavelength=80)
    pd.testing.assert_frame_equal(rings.read(tmp_path / "indices.csv"), expected.indices)
    assert json.loads(text)["eps"] == expected.summary(lambda name: name[:4])["eps"]


def test_the_workflow(cli, site, tmp_path):
    words = "--residual --stabilize --min-depth 2 --min-sss 0.5 --confidence 0.8 --figure none"
    words += " --correlation pearson --crossdate --segment 40 --fits --json"
    _, text, _ = cli("rings", site, "-o", tmp_path, *words.split())
    result, dating = rings.detrend(rings.read(site)), rings.crossdate(rings.read(site), 40)
    expected = result.chronology_with(
        residual=True, stabilize=True, min_depth=2, min_sss=0.5, confidence=0.8
    )
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "chronology.csv", index_col=0), expected)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "segments.csv"), dating.segments)
    assert json.loads(text)["eps"] == result.summary(correlation="pearson")["eps"]
    assert (tmp_path / "fits.pdf").read_bytes().startswith(b"%PDF")


def test_many_sites(cli, stand, tmp_path):
    bank, out = tmp_path / "bank", tmp_path / "out"
    bank.mkdir()
    for name, series in (("=a", 5), ("b", 2), ("c", 7)):
        rings.write(stand.widths.iloc[:, :series], bank / f"{name}.rwl")
    status, _, error = cli("rings", bank, "-o", out, "--figure", "none")
    assert status == 1
    assert "1 of 3 sites failed" in error
    table = pd.read_csv(out / "sites.csv", index_col=0)
    assert table["series"].dropna().to_dict() == {"'=a": 5, "c": 7}
    assert "at least 3 series" in table.at["b", "error"]
    assert sorted(path.name for path in out.iterdir()) == ["=a", "c", "sites.csv"]

    files = bank / "=a.rwl", bank / "c.rwl"
    assert cli("rings", *files, "-o", out, "--figure", "none", "--compare")[0] == 0
    expected = rings.detrend(rings.read(files[1]), "rcs").summary()["eps"]
    assert pd.read_csv(out / "sites.csv")["rcs_eps"][1] == pytest.approx(expected)
    assert "share the folder" in cli("rings", files[1], tmp_path / "C.csv", "-o", out)[2]


def test_all_methods(cli, site, tmp_path):
    status, text, _ = cli("rings", site, "-o", tmp_path, "--compare", "--figure", "pdf")
    assert status == 0
    assert "100-year spline" in text
    correlations = pd.read_csv(tmp_path / "correlations.csv", index_col=0)
    pd.testing.assert_frame_equal(correlations, rings.compare(rings.read(site)).correlations)
    assert (tmp_path / "comparison.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("words", [[], ["--compare"]])
def test_a_tiny_site(cli, tmp_path, words):
    (tmp_path / "a.csv").write_text("year,a,b,c\n1990,1,1,\n1992,1,1,2\n")
    status, text, _ = cli("rings", tmp_path / "a.csv", "-o", tmp_path, "--json", *words)
    assert status == 0
    assert json.loads(text, parse_constant=pytest.fail)


def test_mistakes_leave_nothing_behind(cli, site, tmp_path):
    (tmp_path / "indices.csv").write_text("year,a\n1990,x1\n1991,2\n")
    before = sorted(tmp_path.iterdir())
    for words, cause in [
        ([tmp_path / "indices.csv", "-o", tmp_path], "overwrite the input"),
        ([tmp_path / "indices.csv", "-o", tmp_path / "a/b"], "line 2"),
        ([site, "-o", site], "not a folder"),
        ([site, "-o", tmp_path / "a", "--wavelength", "30"], "not for pca"),
        ([site, "-o", tmp_path / "a", "--encoding", "nope"], "unknown encoding"),
    ]:
        status, text, error = cli("rings", *words)
        assert (status, text, error.count("\n")) == (1, "", 1)
        assert cause in error
    assert sorted(tmp_path.iterdir()) == before


def test_figures_from_python(stand, tmp_path):
    result = rings.detrend(stand.widths.iloc[:, :4], "negexp")
    lines = [
        line for axes in result.plot().axes for line in axes.lines if line.get_label() == "Yearly"
    ]
    assert list(lines[0].get_ydata()) == result.chronology["index"].tolist()
    shaded = [area for axes in result.plot().axes for area in axes.collections]
    (band,) = (area for area in shaded if area.get_label() == "95% band")
    assert max(path.vertices[:, 1].max() for path in band.get_paths()) == pytest.approx(
        result.chronology["upper"].max()
    )
    (page,) = result.plot_series()
    assert list(page.axes[2].lines[1].get_ydata()) == result.curves["SYN03"].dropna().tolist()
    with pytest.raises(GpupcaError, match="png"):
        result.plot(tmp_path / "figure.doc")


def test_matplotlib_loads_only_for_drawing():
    code = "import sys, gpupca.rings; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
