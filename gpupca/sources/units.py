"""Whether two units are the same."""

import re

SPELLINGS = {
    **dict.fromkeys(("kelvin", "kelvins", "degk", "degreek", "degreesk", "degreeskelvin"), "K"),
    **dict.fromkeys(("c", "°c", "celsius", "degreec", "degreesc"), "degc"),
    **dict.fromkeys(("degreecelsius", "degreescelsius", "degc"), "degc"),
    **dict.fromkeys(("mb", "mbar", "millibar", "millibars"), "hPa"),
    **dict.fromkeys(("gpm", "meter", "meters", "metre", "metres"), "m"),
    **dict.fromkeys(("pascal", "pascals"), "Pa"),
    "percent": "%",
}


def same_units(ours: str, theirs: str) -> bool:
    """Equal but for spelling. Units that are not stated agree with any."""
    return not ours or not theirs or _plain_units(ours) == _plain_units(theirs)


def _plain_units(units: str) -> tuple[str, ...]:
    if (known := SPELLINGS.get(re.sub(r"[\s_]", "", units).lower())) is not None:
        return (f"{known.lower()}1",)
    terms = re.findall(r"(/?)\s*([^\s\d/*^.+-]+)(?:\*\*|\^)?([+-]?\d*)", units)
    factors = re.findall(r"(?:^|\s)(\d[\d.e+-]*)", units)
    powers = [f"{name.lower()}{int(n or 1) * (-1 if over else 1)}" for over, name, n in terms]
    return (*(factor for factor in factors if factor != "1"), *sorted(powers))
