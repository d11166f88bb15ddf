"""Indices in tables, and how they are paired with a field."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import gpupca
from gpupca import GpupcaError
from gpupca.results.indices import index_values, open_series
from gpupca.sources.dates.written import read_dates

DATES = pd.date_range("1987-01", periods=36, freq="MS")
VALUES = np.random.default_rng(5).normal(size=36).round(2)
MONTHS = (12 * DATES.year + DATES.month - 1).to_numpy()
GERMAN = "Jan Feb Mär Apr Mai Jun Jul Aug Sep Okt Nov Dez".split()  # noqa: SIM905
SEASONS = [("DJFMAMJJASONDJ" * 2)[month : month + 3] for month in range(12)]
TIMES = {
    "iso": {"date": DATES.strftime("%Y-%m-15T12:00:00+01:00")},
    "american": {"Date": [f"{d.month}/1/{d.year}" for d in DATES]},
    "british": {"Date": DATES.strftime("01/%m/%Y")},
    "month ends": {"when": (DATES + pd.offsets.MonthEnd()).strftime("%m/%d/%Y 11:30 PM")},
    "german": {"Datum": DATES.strftime("01.%m.%Y")},
    "month dot year": {"Monat": DATES.strftime("%m.%Y")},
    "year dot month": {"time": DATES.strftime("%Y.%m")},
    "named": {"month": DATES.strftime("%B %Y")},
    "stata": {"period": DATES.strftime("%Ym%m")},
    "serial": {"time": (DATES - pd.Timestamp("1899-12-30")).days},
    "counted": {"days since 1950-01-01": (DATES - pd.Timestamp("1950-01-01")).days},
    "unix": {"timestamp": (DATES - pd.Timestamp("1970-01-01")).days * 86400},
    "twelfths": {"year": (MONTHS / 12).round(2)},
    "days of the year": {"t": (DATES.year + (DATES.day_of_year - 1) / 365).to_numpy().round(3)},
    "middles": {"decimal_year": ((MONTHS + 0.5) / 12).round(4)},
    "parts": {"YR": DATES.year, "MON": DATES.month},
    "parts by name": {"Monat": GERMAN * 3, "Jahr": DATES.year},
    "running seasons": {"SEAS": SEASONS * 3, "YR": DATES.year},
    "after row numbers": {"": range(36), "valid": DATES},
}


def read(tmp_path, text, column=None):
    (tmp_path / "index.csv").write_text(text, encoding="utf-8")
    return open_series(tmp_path / "index.csv", column)


def assert_is_the_index(field):
    assert field.samples.clock.months.tolist() == MONTHS.tolist()
    np.testing.assert_allclose(index_values(field), VALUES - VALUES.mean(), atol=1e-12)


@pytest.mark.parametrize("form", TIMES)
@pytest.mark.parametrize("how", [{}, {"sep": ";", "decimal": ","}])
def test_time_columns(form, how, tmp_path):
    table = pd.DataFrame({name: list(times) for name, times in TIMES[form].items()})
    assert_is_the_index(read(tmp_path, table.assign(T=VALUES).to_csv(index=False, **how)))


@pytest.mark.parametrize("separator", [",", ";", "\t", " "])
@pytest.mark.parametrize("reverse", [False, True])
def test_titles_units_blank_rows_and_totals_change_nothing(separator, reverse, tmp_path):
    rows = [["date", "nao", "source"], ["yyyy-mm", "hPa", "-"]]
    rows += [[f"{d:%Y-%m}", str(v), "gauge"] for d, v in zip(DATES, VALUES, strict=True)][::-1]
    rows = [*rows[:9], ["", "", ""], rows[0], *rows[8:], ["Mean", "0.1", "-"], ["", "", ""]]
    lines = [separator.join(row[::-1] if reverse else row) for row in rows]
    titles = ["\ufeffThe index, monthly", f"Date{separator}2024-03-01", ""]
    assert_is_the_index(read(tmp_path, "\r\n".join(titles + lines)))


@pytest.mark.parametrize("names", [GERMAN, range(1, 13)])
def test_a_column_for_each_month(names, tmp_path):
    table = pd.DataFrame(VALUES.reshape(3, 12), pd.Index([1987, 1988, 1989], name="Year"), names)
    assert_is_the_index(read(tmp_path, table.assign(Annual=0).to_csv()))
    assert read(tmp_path, table.to_csv(), str(names[0])).shape == (3, 1)


def test_grouped_thousands(tmp_path):
    field = read(tmp_path, "year;slp\n1990;1.013,5\n1991;998,5\n1992;1.006\n")
    np.testing.assert_allclose(index_values(field), [7.5, -7.5, 0])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("date,a\n01/02/1990,1\n01/03/1990,2\n", "line 2: .*day or the month first"),
        ("date,a\n13/01/1990,1\n14/01/1990,2\n01/15/1990,3\n", "line 4: .*like the others"),
        ("date,a\nJan-50,1\nFeb-50,2\n", "line 2: .*century"),
        ("date,a\n1990-01-31,1\n1990-02-31,2\n", "1990-02 has no day 31"),
        ("date,a\n1990-01,1\n199O-02,2\n", "line 3"),
        ("year,a\n1990,1\n#REF!,2\n1992,3\n", "line 3"),
        ("year,month,a\n1990,12,1\n1990,13,2\n", "line 3: '13' is not a month"),
        ("year,a\n1990,1\n1990,2\n", "line 3: 1990 has another value on line 2"),
        ("year,a\n1990,1,5\n1991,2,5\n", "decimal comma"),
        ('year,a\n1990,"1,013"\n1991,998\n', "thousands separator"),
    ],
)
def test_doubtful_tables_are_refused(text, words, tmp_path):
    with pytest.raises(GpupcaError, match=rf"index\.csv.*{words}"):
        read(tmp_path, text)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(st.datetimes(pd.Timestamp("1700"), pd.Timestamp("2200")), min_size=1, max_size=5),
    st.sampled_from(["%Y%m%dT%H%M", "%d.%m.%Y %H:%M", "%a, %d %b %Y %H:%M", "%B %d, %Y %I:%M %p"]),
)
def test_dates_read_back_as_strftime_wrote_them(moments, form):
    expected = [[m.year, m.month, m.day, 3600 * m.hour + 60 * m.minute] for m in moments]
    assert read_dates([moment.strftime(form) for moment in moments]).T.tolist() == expected


def fit_on(times):
    values = np.outer(VALUES, [1, 2, 3]) + np.random.default_rng(0).normal(size=(36, 3)) / 1e3
    return gpupca.eof(xr.DataArray(values, {"time": times}, ("time", "x")), 2)


@pytest.mark.parametrize("times", [range(1950, 1986), range(1, 37), np.arange(36) * 30.0 + 15])
def test_a_time_column_is_never_paired_by_position(times, tmp_path):
    field = read(tmp_path, pd.DataFrame({"time": times, "a": VALUES}).to_csv(index=False))
    with pytest.raises(GpupcaError, match="cannot be matched"):
        fit_on(DATES).correlation_with(field)


def test_what_still_pairs(tmp_path):
    series = pd.Series(VALUES, name="a")
    decimal = read(tmp_path, series.set_axis(MONTHS / 12).iloc[7:].to_csv())
    pairs = [(DATES, read(tmp_path, series.to_csv())), ((MONTHS + 0.5) / 12, decimal)]
    pairs += [(DATES, series.set_axis(own)[5:]) for own in (MONTHS / 12, DATES.date)]
    for times, index in pairs:
        assert (fit_on(times).correlation_with(index).values > 0.999).all()


def test_forecasts_pair_with_an_index_by_their_valid_dates():
    targets = np.arange(0, 33, 3)[:, None] + np.arange(1, 4)
    values = VALUES[targets, None] * [1, 2] + np.random.default_rng(0).normal(size=(11, 3, 2)) / 1e3
    coords = {"init": DATES[:33:3], "lead": ("lead", [1, 2, 3], {"units": "months"})}
    result = gpupca.eof(xr.DataArray(values, coords, ("init", "lead", "x")), 2)
    assert (result.correlation_with(pd.Series(VALUES, DATES)[2:]).values > 0.999).all()
