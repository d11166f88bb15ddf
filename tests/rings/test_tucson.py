import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpupca import GpupcaError, rings
from gpupca.rings.files.writing import as_rwl

HEADER = """\
XY     1 Somewhere Ridge                                     PCGL
XY     2 Nowhere      White spruce       975M  3828-07828    __    1988 2001
XY     3 A. Collector
"""
FIRST = """\
AB01    1988   110   120
AB01    1990   130     0   150   160   170   180   190   200   210   220
AB01    2000   230   240   999
"""
SECOND = """\
AB02    1997  1500   999  1700
AB02    2000  1800 -9999
"""
CLEAN = FIRST + SECOND
EXPECTED = {
    "AB01": dict(enumerate([1.1, 1.2, 1.3, 0, *np.arange(15, 25) / 10], 1988)),
    "AB02": {1997: 1.5, 1998: 0.999, 1999: 1.7, 2000: 1.8},
}


def values(frame):
    return {name: frame[name].dropna().to_dict() for name in frame}


SAME = {
    "clean": CLEAN,
    "header": HEADER + CLEAN,
    "joined files": HEADER + FIRST + "\ufeff" + HEADER + SECOND,
    "header of numbers": "XY     2                     1988 2001\n" + CLEAN,
    "header that starts like a name": "AB01-- 1 RIDGE  0406  LATEWOOD\n" + CLEAN,
    "header of bare numbers": "RIDGE 975 3828 -7828 1988 2001\n17 3 2002\n" + CLEAN,
    "header in the columns of data": "RIDGE   1988  2001\n" + CLEAN,
    "numbered lines": "".join(f"{line:78}{n:2}\n" for n, line in enumerate(CLEAN.splitlines())),
    "remark after the marker": CLEAN.replace("240   999", "240   999  bark"),
    "title and remarks": "Ridge site, cored in 2002\n" + FIRST + "# AB02 1997 1 2\n" + SECOND,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "cr cr lf": CLEAN.replace("\n", "\r\r\n"),
    "blank lines": CLEAN.replace("\n", "\n  \n"),
    "mark and ctrl-z": "\ufeff" + CLEAN + "\x1a",
    "shifted left": CLEAN.replace("AB01 ", "AB01"),
    "shifted right": CLEAN.replace("AB01 ", "AB01  "),
    "indented": re.sub("(?m)^A", "  A", CLEAN),
    "one tab": CLEAN.replace("AB01    1990", "AB01\t    1990"),
    "tabs": re.sub(" +", "\t", CLEAN),
    "single spaces": re.sub(" +", " ", CLEAN),
    "padding": CLEAN.replace("240   999", "240   999     0     0").replace("-9999", "-9999 -9999"),
    "site code": "".join(f"{line:74}XY01\n" for line in CLEAN.splitlines()),
    "blanks to the decade": CLEAN.replace("1988", "1980" + " " * 48),
}


@pytest.mark.parametrize("form", SAME)
def test_forms_of_one_file(read_text, form):
    frame = read_text(SAME[form])
    assert values(frame) == EXPECTED
    assert list(frame.index) == list(range(1988, 2002))


@pytest.mark.parametrize(
    "name", ["HF 2W", "HF 1", "641114", "Öst-ä", "ABCDEFG-", "ABCD1234", "#12"]
)
def test_names(read_text, name):
    assert values(read_text(CLEAN.replace("AB01    ", f"{name:8}")))[name] == EXPECTED["AB01"]


@pytest.mark.parametrize(
    ("written", "name"),
    [("Öst    ", "Öst"), ("ÅÄBCDE", "ÅÄBCDE"), ("LONGERNAME", "LONGERNAME"), ("HF 1   ", "HF 1")],
)
def test_names_that_shift_the_columns(read_text, written, name):
    assert values(read_text(CLEAN.replace("AB01    ", written)))[name] == EXPECTED["AB01"]


def test_other_encodings(read_text):
    text = CLEAN.replace("AB01", "Öst1")
    frame = read_text(text.encode("cp1252"))
    assert values(frame)["\ufffdst1"] == EXPECTED["AB01"]
    assert "encoding" in frame.attrs["notes"][0]
    assert "Öst1" in read_text(text.encode("cp1252"), encoding="cp1252")
    assert "Öst1" in read_text(text.encode("utf-16"), encoding="utf-16")
    with pytest.raises(GpupcaError, match="utf-16"):
        read_text(text.encode("utf-16"))


def test_years_before_christ(read_text):
    text = "OLD4567-1002    10    20\nOLD4567-1000    30   999\n"
    text += "MID       -1    10\nMID        0    20   999\n"
    assert values(read_text(text)) == {
        "OLD4567": {-1002: 0.1, -1001: 0.2, -1000: 0.3},
        "MID": {-1: 0.1, 0: 0.2},
    }


@pytest.mark.parametrize("gap", ["  -999", "      ", " -9999", "   NaN"])
def test_a_gap_is_not_an_absent_ring(read_text, gap):
    frame = read_text(CLEAN.replace("   160", gap))
    assert np.isnan(frame.at[1993, "AB01"])
    assert (frame.at[1991, "AB01"], frame.at[1994, "AB01"]) == (0, 1.7)


@pytest.mark.parametrize("field", ["-7", "-160", "-8888", "-36974", "1x0", "AB01", "*", "16O"])
def test_a_code_or_a_stray_word_is_a_missing_value_with_a_note(read_text, field):
    frame = read_text(CLEAN.replace("   160", f"{field:>6}"))
    assert values(frame)["AB01"] == {y: w for y, w in EXPECTED["AB01"].items() if y != 1993}
    assert field in frame.attrs["notes"][0]


def test_a_wild_ring_is_named_and_read_as_it_is(read_text):
    frame = read_text(CLEAN.replace("   160", " 16000"))
    assert frame.at[1993, "AB01"] == 160
    assert frame.attrs["notes"] == ["AB01 has a ring of 160 mm in 1993, among rings of 1.85 mm"]


def test_a_series_resumes_in_another_precision(read_text):
    frame = read_text("K1      1990   240 -9999\nK1      1995    24   999\n")
    assert values(frame) == {"K1": {1990: 0.24, 1995: 0.24}}
    frame = read_text("K1      1990    24   999\nK1      1992   240 -9999\n")
    assert values(frame) == {"K1": {1990: 0.24, 1992: 0.24}}


def test_a_likely_wrong_marker_is_noted(read_text):
    frame = read_text(FIRST + FIRST.replace("AB01", "AB03").replace("  999", "-9999") + SECOND)
    assert frame.attrs["notes"] == [
        "AB03 is 0.11 times as wide as most series from 1988 to 2001: check its stop marker"
    ]


def test_a_skipped_decade_is_noted(read_text):
    frame = read_text("K1      1979    10\nK1      1990    20   999\n")
    assert values(frame) == {"K1": {1979: 0.1, 1990: 0.2}}
    assert "1980 to 1989" in frame.attrs["notes"][0]


def test_a_name_used_again_keeps_every_series(read_text):
    frame = read_text(FIRST + FIRST + SECOND.replace("AB02  ", "AB01_2") + FIRST)
    assert list(frame) == ["AB01", "AB01_3", "AB01_2", "AB01_4"]
    assert values(frame)["AB01_4"] == values(frame)["AB01_3"] == EXPECTED["AB01"]


def test_999_inside_a_series_of_hundredths(read_text):
    assert read_text("A       1990   850   999   900   999\n").at[1991, "A"] == 9.99
    gapped = read_text("A       1990    85   999   999    90   999\n")
    assert values(gapped) == {"A": {1990: 0.85, 1993: 0.9}}


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("240   999", "240", 3, "no stop marker"),
        ("   160", "   999", 2, "9.99 mm or a missing value"),
        ("   110", "   1.1", 1, "whole numbers"),
        ("1988   110   120", "1988   110 three", 1, "whole numbers"),
        ("AB01    1990", "AB01    1980", 2, "goes on at 1980"),
        ("AB01    2000", "AB01    2900", 3, "goes on at 2900"),
        ("   150   160", " 150", 2, "too few values"),
    ],
)
def test_what_is_ambiguous_names_its_line(read_text, end, old, new, line, cause):
    with pytest.raises(GpupcaError, match=f"site.rwl: line {line}: .*{cause}"):
        read_text(CLEAN.replace(old, new).replace("\n", end))


def test_precision_stands_in_for_a_missing_marker_only(read_text):
    assert values(read_text(CLEAN.replace("240   999", "240"), precision=0.01)) == EXPECTED


def test_unreadable_files(read_text, tmp_path):
    for path in (tmp_path / "absent.rwl", tmp_path):
        with pytest.raises(GpupcaError, match="cannot read"):
            rings.read(path)
    with pytest.raises(GpupcaError, match="no ring widths"):
        read_text(HEADER)
    with pytest.raises(GpupcaError, match="past the limit"):
        read_text("A 1990 5 999\nB 19900000 5 999\n")


@st.composite
def sites(draw, letters="AZaz019 -_.Öé", longest=7):
    text = st.text(letters, min_size=1, max_size=longest).map(str.strip).filter(bool)
    origin = draw(st.sampled_from([-2650, -1020, -110, -20, 85, 980, 1950]))
    ring = st.integers(0, 3000) | st.sampled_from([0, 999, 9990, 99999, np.nan])
    series = {}
    for name in draw(st.lists(text, min_size=1, max_size=4, unique=True)):
        units = [draw(st.integers(0, 3000)), *draw(st.lists(ring, max_size=30))]
        years = np.arange(len(units)) + origin + draw(st.integers(0, 25))
        series[name] = pd.Series(units, years) / 1000
    return pd.DataFrame(series)


@settings(max_examples=150)
@given(sites(), st.sampled_from(["\n", "\r\n", "\r"]), st.sampled_from(["", HEADER]))
def test_round_trip(read_text, site, end, header):
    assert values(read_text((header + as_rwl(site)).replace("\n", end))) == values(site)


@given(sites())
def test_round_trip_in_hundredths(read_text, site):
    back = read_text(as_rwl(site, 0.01)).reindex(site.index)
    np.testing.assert_allclose(back, site, atol=0.0151)
    assert ((back == 0) == (site == 0)).all(axis=None)


@given(sites("Aa1 ,;\"'=+-@é", 12))
def test_round_trip_through_csv(tmp_path, site):
    rings.write(site, tmp_path / "site.csv")
    assert values(rings.read(tmp_path / "site.csv")) == values(site)


@settings(max_examples=400)
@given(st.data(), st.sampled_from(["site.rwl", "site.csv", "site.txt"]))
def test_mangled_files_are_read_or_refused(read_text, data, name):
    text = "year,A,B\n1990,1.5,\n1991,0,2\n1992,1,3\n" if "csv" in name else HEADER + CLEAN
    for _ in range(data.draw(st.integers(1, 4))):
        at, cut = data.draw(st.integers(0, len(text))), data.draw(st.integers(0, 9))
        text = text[:at] + data.draw(st.text(' \t\n\r-.,;"#09x²é', max_size=6)) + text[at + cut :]
    try:
        frame = read_text(text, name)
    except GpupcaError as error:
        assert re.search(r"line \d+|no ring widths|past the limit", str(error))
    else:
        assert frame.columns.is_unique
        assert frame.min(axis=None) >= 0


def test_no_damaged_digit_loses_a_ring_silently(read_text):
    for digit in re.finditer(r"\d", CLEAN):
        try:
            frame = read_text(CLEAN[: digit.start()] + "x" + CLEAN[digit.end() :])
        except GpupcaError:
            continue
        assert frame.count().sum() >= 17, digit


def test_written_layout(read_text, tmp_path):
    rings.write(read_text(FIRST), tmp_path / "out.rwl", precision=0.01)
    assert (tmp_path / "out.rwl").read_text() == FIRST
    chronology = pd.DataFrame(
        {"index": [1.2344, np.nan, 0], "depth": [3, 0, 12]}, [1998, 1999, 2000]
    )
    rings.write(chronology, tmp_path / "ridge.crn")
    assert (tmp_path / "ridge.crn").read_text().splitlines() == [
        "RIDGE 1998" + "9990  0" * 8 + "1234  3" + "9990  0",
        "RIDGE 2000" + "   0 12" + "9990  0" * 9,
    ]


@pytest.mark.parametrize(
    ("name", "width", "file"),
    [("NINE_LONG", 1, "a.rwl"), ("A\nB", 1, "a.rwl"), ("A", 100, "a.rwl"), ("A", 1, "a.crn")],
)
def test_what_a_format_cannot_hold_is_refused(tmp_path, name, width, file):
    (tmp_path / file).write_text("kept")
    with pytest.raises(GpupcaError, match=file[1:]):
        rings.write(pd.DataFrame({name: [width]}, [1990]), tmp_path / file)
    assert (tmp_path / file).read_text() == "kept"
