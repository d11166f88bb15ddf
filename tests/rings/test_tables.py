import numpy as np
import pandas as pd
import pytest

from gpupca import GpupcaError, rings

CLEAN = "year,A1,B 2\n1990,1.5,\n1991,0,0.25\n1993,2,0.5\n"
EXPECTED = pd.DataFrame(
    {"A1": [1.5, 0, np.nan, 2], "B 2": [np.nan, 0.25, np.nan, 0.5]},
    pd.RangeIndex(1990, 1994, name="year"),
)
SAME = {
    "clean": CLEAN,
    "european": "\ufeffsep=;\r\n" + CLEAN.replace(",", ";").replace(".", ",").replace("\n", "\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "quoted commas": 'year,A1,B 2\n1990,"1,5",\n1991,0,"0,25"\n1993,2,"0,5"\n',
    "titles": "Ridge site,,\n2024,,\n,,\n" + CLEAN + ",,\nMean,1.2,0.4\n",
    "units": CLEAN.replace("B 2\n", "B 2\n,mm,mm\n"),
    "margins": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "missing marks": CLEAN.replace("1.5,", "1.5,NA") + "1992,-999,#N/A\n",
    "unnamed years": CLEAN.replace("year", '""'),
    "r row names": 'A1 "B 2"\n"1990" 1.5 NA\n"1991" 0 0.25\n"1993" 2 0.5\n',
    "r row numbers": '"","year","A1","B 2"\n"1",1990,1.5,NA\n"2",1991,0,.25\n"3",1993,2,.5\n',
    "years last, newest first": "A1,B 2,Year (CE)\n2,0.5,1993\n0,0.25,1991\n1.5,,1990\n",
    "formatted years": 'year,A1,B 2\n"1,990",1.5,\n1991.0,0,2.5E-01\n1 993,2,0.5\n',
    "remarks": "year,A1,B 2,Remarks\n1990,1.5,,frost\n1991,0,0.25,\n1993,2,0.5\n",
    "noaa": "# Site\nage_CE\tA1_raw\tB 2_raw\n1990\t1.5\tNA\n1991\t0\t0.25\n1993\t2\t0.5\n",
}


@pytest.mark.parametrize("form", SAME)
def test_forms_of_one_table(read_text, form):
    pd.testing.assert_frame_equal(read_text(SAME[form], "site.csv"), EXPECTED)


@pytest.mark.parametrize("form", ["clean", "tabs", "noaa"])
def test_a_table_is_known_without_its_suffix(read_text, form):
    pd.testing.assert_frame_equal(read_text(SAME[form], "site.txt"), EXPECTED)


@pytest.mark.parametrize("corner", ["", "Year"])
def test_numeric_and_repeated_names(read_text, corner):
    frame = read_text(f"{corner},011,011\n1990,1.5,2\n1991,1,2\n", "site.csv")
    assert frame.loc[1990].to_dict() == {"011": 1.5, "011_2": 2}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("1991,0,", "1991,#DIV/0!,", "line 3: series A1"),
        ("1991,0,", "1991,inf,", "line 3: series A1"),
        ("1991,0,", "1991,-0.2,", "line 3: .*absent ring"),
        ("1991,0,", '1991,"1,234",', "line 3: .*decimal mark"),
        ("1991,0,0.25", "1991,0,0,25", "line 3: .*more values"),
        ("1991", "1990", "line 3: the year 1990 is on line 2"),
        ("1991", "", "line 3: expected a year"),
        ("1993", "", "line 4: expected a year"),
        ("1991", "1991.5", "line 3: expected a year"),
        ("year,A1,B 2\n", "", "line 1: expected a row of names"),
        ("year", "age_BP", "before present"),
    ],
)
def test_what_is_ambiguous_names_its_line(read_text, old, new, message):
    with pytest.raises(GpupcaError, match=message):
        read_text(CLEAN.replace(old, new), "site.csv")


def test_names_stay_text_in_a_spreadsheet(tmp_path):
    rings.write(EXPECTED.rename(columns={"A1": "=1+1"}), tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text().startswith("year,'=1+1,B 2\n")


@pytest.mark.parametrize(
    "text",
    [
        "01,12\nB 2,1\n",
        "01,1.2E+01\nB 2,1.00E+00\n",
        "Offsets;\nseries;pith.offset\n01;12\nB 2;1\n",
        "Pith offset,Core,Note\n12.0,01,x\n1,B 2,\n",
    ],
)
def test_pith_offsets(tmp_path, text):
    (tmp_path / "po.csv").write_text(text)
    assert rings.read_pith_offsets(tmp_path / "po.csv").to_dict() == {"01": 12, "B 2": 1}


@pytest.mark.parametrize("row", ["A,about 12", ",12", "A,1.5"])
def test_a_bad_pith_offset_names_its_line(tmp_path, row):
    (tmp_path / "po.csv").write_text(f"series,pith\n{row}\nB,1\n")
    with pytest.raises(GpupcaError, match="line 2"):
        rings.read_pith_offsets(tmp_path / "po.csv")


def test_accents_match_however_they_are_stored():
    widths = EXPECTED.rename(columns={"A1": "\u00d6"})
    result = rings.detrend(widths, "rcs", pith_offsets={"O\u0308": 7, "B 2": 1})
    assert result.series["pith_offset"].tolist() == [7, 1]
