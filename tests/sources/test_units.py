import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpupca.sources.units import conversion, same_units

SYNONYMS = [
    ["degC", "C", "deg C", "°C", "Degrees Celsius", "degrees_C", "CELSIUS", "deg. C", "DEG C"],
    ["K", "k", "deg K", "Kelvins", "degreesK"],
    ["K/day", "C/day", "deg C d-1"],
    ["hPa", "mb", "MB", "HPA", "millibars", "100 Pa"],
    ["Pa", "PA", "pa", "N m-2", "N/M2"],
    ["m", "gpm", "M", "metres"],
    ["mm", "MM", "millimeters"],
    ["Mm", "1000 km"],
    ["m/s", "M/S", "ms-1", "m s⁻¹", "meters per second", "gpm s**-1", "m.s-1"],
    ["m2 s-2", "J/kg", "m2s-2", "m**2 s**-2", "(m/s)^2"],
    ["W/m^2", "Wm-2", "w/m2", "W/M2", "J m-2 s-1"],
    ["1", "(0 - 1)", "0-1", "fraction", "kg/kg", "Dimensionless", "-"],
    ["g/kg", "G/KG", "1e-3", "0.001"],
    ["psu", "PSU"],
    ["psu m/s", "PSU m s-1"],
    ["gC/m2/day", "gC m-2 d-1"],
    ["gC/gN", "gC gN-1"],
    ["gN/gC"],
    ["s-1", "/s", "1/s", "Hz"],
    ["Sv", "1e6 m3/s"],
    ["days since 2000-01-01", "days since 2000-1-1 00:00:00"],
    ["m of water equivalent", "M of Water Equivalent"],
    ["[odd]", "[Odd]"],
]


@pytest.mark.parametrize("group", SYNONYMS, ids=lambda group: group[0])
def test_spellings_agree_within_a_group_and_with_no_other(group):
    for ours in group:
        for other in SYNONYMS:
            for theirs in other:
                assert same_units(ours, theirs) is (other is group), (ours, theirs)


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        ("mb", "Pa", (100, 0)),
        ("C", "K", (1, 273.15)),
        ("deg F", "deg C", (5 / 9, -160 / 9)),
        ("mm", "Mm", (1e-9, 0)),
        ("mm/day", "m s-1", (1e-3 / 86400, 0)),
        ("%", "(0 - 1)", (0.01, 0)),
        ("gC/m2/day", "gC m-2 s-1", (1 / 86400, 0)),
        ("", "K", (1, 0)),
    ],
)
def test_conversions(ours, theirs, expected):
    assert conversion(ours, theirs) == pytest.approx(expected, rel=1e-12, abs=1e-30)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("K", "m"),
        ("gpm", "m2 s-2"),
        ("psu", "1"),
        ("ppt", "1e-3"),
        ("s", "Hz"),
        ("dBZ", "mm6 m-3"),
        ("ms-1", "s-1"),
        ("unknown", "K"),
    ],
)
def test_what_no_factor_and_offset_converts(ours, theirs):
    assert conversion(ours, theirs) is None
    assert conversion(theirs, ours) is None


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.text("mskKC°%/*^()-. 0129e@", max_size=10), st.sampled_from(["K", "m", "1", "psu"]))
def test_any_text_converts_both_ways_or_neither(ours, theirs):
    there, back = conversion(ours, theirs), conversion(theirs, ours)
    assert (there is None) == (back is None)
    if there:
        assert there[0] * back[0] == pytest.approx(1)


def test_equal_text_does_not_load_udunits():
    program = (
        "import sys; from gpupca.sources.units import same_units;"
        "assert same_units('K', 'K') and 'cf_units' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
