"""Tables whose time column has no usual title or place."""

import numpy as np
import pandas as pd
import pytest

from gpupca import GpupcaError
from gpupca.sources.dates.index_table import read_index

DATES = pd.date_range("2003-01", periods=30, freq="MS")
YEARS = (DATES.year + (DATES.month - 0.5) / 12).to_numpy()
VALUES = np.random.default_rng(2).normal(1013, 5, 30).round(1)


def assert_is_the_index(path):
    _, clock, values = read_index(path, "slp")
    np.testing.assert_array_equal(clock.months, 12 * DATES.year + DATES.month - 1)
    np.testing.assert_allclose(values, VALUES)


@pytest.mark.parametrize("times", [DATES, YEARS, DATES.strftime("%Y%m")])
def test_times_beside_row_numbers_are_not_paired_by_position(times, tmp_path):
    pd.DataFrame({"slp": VALUES, "czas": times}).to_csv(tmp_path / "x.csv")
    assert_is_the_index(tmp_path / "x.csv")


def test_years_and_months_under_unknown_titles_are_refused(tmp_path):
    pd.DataFrame({"rok": DATES.year, "m": DATES.month, "slp": VALUES}).to_csv(tmp_path / "x.csv")
    with pytest.raises(GpupcaError, match="one row for each time"):
        read_index(tmp_path / "x.csv", "slp")


@pytest.mark.parametrize("delimiter", [",", " "])
def test_numpys_header_is_a_comment(delimiter, tmp_path):
    header = f"Pressure at Darwin\nyear{delimiter}slp"
    np.savetxt(tmp_path / "x.txt", np.c_[YEARS, VALUES], delimiter=delimiter, header=header)
    assert_is_the_index(tmp_path / "x.txt")


def test_a_french_spreadsheet_in_its_own_encoding(tmp_path):
    table = pd.DataFrame({"Année": DATES.year, "Mois": DATES.month, "slp": VALUES})
    table.to_csv(tmp_path / "x.csv", sep=";", decimal=",", index=False, encoding="cp1252")
    assert_is_the_index(tmp_path / "x.csv")
