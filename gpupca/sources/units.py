"""Whether two units are the same. No unit is converted: only spellings are recognised."""

import math
import re
from collections import Counter

SPELLINGS = {
    spelling: name
    for name, spellings in {
        "k": "kelvin kelvins degk degreek degreesk degreeskelvin",
        "degc": "c °c celsius degreec degreesc degreecelsius degreescelsius",
        "hpa": "mb mbar millibar millibars",
        "pa": "pascal pascals",
        "m": "gpm meter meters metre metres",
        "s": "sec second seconds",
        "h": "hr hour hours",
        "d": "day days",
        "%": "percent",
        "1": "(0-1) 0-1 fraction dimensionless",
    }.items()
    for spelling in spellings.split()
}
TERM = r"(/?)\s*(?:(\d[\d.]*(?:e[+-]?\d+)?)|([^\s\d/*^.()+-]+)(?:\*\*|\^)?([+-]?\d*))"


def same_units(ours: str, theirs: str) -> bool:
    """Units that are not stated agree with any."""
    if not ours or not theirs or ours == theirs:
        return True
    (our_factor, our_powers), (their_factor, their_powers) = _parsed(ours), _parsed(theirs)
    return math.isclose(our_factor, their_factor) and our_powers == their_powers


def _parsed(units: str) -> tuple[float, Counter[str]]:
    squeezed = re.sub(r"[\s_]", "", units).lower()
    units = SPELLINGS.get(squeezed, squeezed if squeezed == "degc" else units.lower())
    units = re.sub(r"/\s*\(([^)]*)\)", lambda group: "/" + "/".join(group[1].split()), units)
    factor, powers = 1.0, Counter[str]()
    for over, number, name, power in re.findall(TERM, units):
        sign = -1 if over else 1
        if number:
            factor *= (float(number) if number.count(".") < 2 and float(number) else 1) ** sign
        else:
            powers[SPELLINGS.get(name, name)] += sign * int(power if power.strip("+-") else 1)
    return factor, powers
