"""Comparing and converting units with UDUNITS, after respelling what real files write."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np

Conversion = tuple[float, float]
"""The factor and the offset in `converted = factor * value + offset`."""
UNCHANGED: Conversion = (1.0, 0.0)

SPELLINGS = {
    # UDUNITS takes C for coulomb, F for farad, mb for millibarn, pa for picoare, Sv for sievert.
    "c": "degC",
    "f": "degF",
    "mb": "hPa",
    "pa": "Pa",
    "sv": "sverdrup",
    # It lacks these.
    "gpm": "m",
    "hpa": "hPa",
    "kpa": "kPa",
    "j": "J",
    "k": "K",
    "n": "N",
    "w": "W",
    "fraction": "(1)",
    "dimensionless": "(1)",
}
"""Words in lower case, and what UDUNITS calls them."""
IN_CAPITALS = {"S": "s", "H": "h", "G": "g"}
"""In M/S or G/KG, these are not siemens, henry and gauss."""
AMBIGUOUS = {"ppt"}
"""Parts per trillion to UDUNITS, and per thousand to oceanographers."""
GRAMMAR = {"per", "since", "lg", "ln", "log", "re"}
PHRASES = (
    (r"(?i)(?:°|\bdeg(?:rees?)?\.?)[\s_]*(c|k|f)(?:elsius|elvin|ahrenheit)?\b", r"deg\1"),
    (r"^(?:\(?0\s*-\s*1\)?|-)$", "1"),
    (r"^/", "1/"),
    # ms-1 is a speed, and not the inverse of a millisecond.
    (r"\b(m(?=s)|(?:W|J|N|kg)(?=m))(?=.(?:\^|\*\*)?-\d)", r"\1 "),
)
NUMBER_OR_WORD = re.compile(r"(?P<number>\d[\d.]*(?:[eE][+-]?\d+)?)|[^\W\d]+")


def same_units(ours: str, theirs: str) -> bool:
    """Units that are not stated agree with any."""
    return conversion(ours, theirs) == UNCHANGED


@lru_cache
def conversion(from_units: str, to_units: str) -> Conversion | None:
    """How to convert values, or None if no factor and offset can.

    Differences, such as anomalies, take the factor alone. Units that are not stated need no change.
    """
    if not from_units or not to_units or from_units == to_units:
        return UNCHANGED
    foreign: list[str] = []
    source, target = (_parse(_respell(units, foreign)) for units in (from_units, to_units))
    if source is None or target is None:
        alike = from_units.lower().split() == to_units.lower().split()
        return UNCHANGED if alike else None
    if not source.is_convertible(target):
        return None
    return _linear_map(source, target)


@lru_cache
def cf_spelling(units: str) -> str | None:
    """Text that means these units to UDUNITS, the same text if possible. None if there is none."""
    if units in ("", "1"):
        return units or None
    foreign: list[str] = []
    respelled = _respell(units, foreign)
    meant = _parse(respelled)
    if foreign or meant is None or meant.is_time_reference():
        return None
    as_written = _parse(units)
    return units if as_written is not None and as_written == meant else respelled


def product(factors: Iterable[tuple[str, int]]) -> str:
    """The units of a product, from pairs of units and powers."""
    powers = Counter[str]()
    for units, power in factors:
        powers[units] += power
    left = {units: power for units, power in powers.items() if power and units not in ("", "1")}
    if list(left.values()) == [1]:
        return next(iter(left))
    terms = []
    for units, power in left.items():
        term = units if units.isalpha() else f"({units})"
        terms.append(term if power == 1 else f"{term}^{power}")
    return " ".join(terms) or "1"


def _linear_map(source: Any, target: Any) -> Conversion | None:
    far = 2.0**40  # So far from zero that the offset takes no digits from the factor.
    offset, at_one, at_far = source.convert(np.array([0, 1, far]), target).tolist()
    factor = (at_far - offset) / far
    if not math.isfinite(factor) or not math.isclose(at_one, factor + offset):
        return None  # UDUNITS also converts to reciprocals and logarithms.
    if math.isclose(factor, 1) and math.isclose(offset, 0, abs_tol=1e-9):
        return UNCHANGED
    return factor, offset


def _respell(units: str, foreign: list[str]) -> str:
    """`units` as UDUNITS spells them. Words that it cannot know, such as psu, join `foreign`."""
    units = unicodedata.normalize("NFKC", units).replace("\N{MINUS SIGN}", "-").strip()
    capitals = units.isupper()
    for pattern, replacement in PHRASES:
        units = re.sub(pattern, replacement, units)

    def respell(match: re.Match[str]) -> str:
        word = match[0]
        if match["number"] or word.lower() in GRAMMAR:
            return word
        gap = " " if units[: match.start()][-1:].isdigit() else ""  # As in m2s-2.
        if known := _known_spelling(word, capitals):
            return gap + known
        if word.lower() not in foreign:
            foreign.append(word.lower())
        # Each foreign word stands as a power of the candela, which no field is measured in.
        # So gC/m2/day equals gC m-2 d-1, and converts to nothing without that word.
        return f"{gap}(cd^{4 ** foreign.index(word.lower())})"

    return NUMBER_OR_WORD.sub(respell, units)


def _known_spelling(word: str, capitals: bool) -> str | None:
    if word.lower() in AMBIGUOUS:
        return None
    if word.lower() in SPELLINGS:
        return SPELLINGS[word.lower()]
    if capitals and word in IN_CAPITALS:
        return IN_CAPITALS[word]
    if _parse(word) is not None:
        return word
    careless = word.isupper() or word.istitle()  # As in MM and Kg, but not mM.
    if careless and _parse(word.lower()) is not None:
        return word.lower()
    return None


def _parse(units: str) -> Any:
    """A cf_units.Unit, or None."""
    import cf_units

    try:
        with cf_units.suppress_errors():
            unit = cf_units.Unit(units)
    except ValueError:
        return None
    return unit if unit.is_udunits() else None
