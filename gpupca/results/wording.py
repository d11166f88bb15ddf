"""The words for a summary's numbers, by their keys."""

import re
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any


def counted(count: float, text: str) -> str:
    """`text` gives its singular and plural words as in "cell|cells"."""
    chosen = re.sub(r"(\w+)\|(\w+)", r"\1" if count == 1 else r"\2", text)
    return f"{count:.10g} {chosen}"


def size(count: float) -> str:
    """In the units that `--memory` takes."""
    for unit in ("bytes", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} TB"


def percent(share: float) -> str:
    """Never rounded to all or nothing."""
    if 0 < share < 0.001:
        return "under 0.1%"
    return "over 99.9%" if 0.999 < share < 0.999999 else f"{share:.1%}"


def _count(text: str) -> Callable[[Any], str]:
    return partial(counted, text=text)


COUNTS: dict[str, dict[str, Callable[[Any], str]]] = {
    "weights": {
        "levels": str,
        "repeated_cells": _count("repeated cell|cells (such as a meridian's), counted once"),
    },
    "left out": {
        "masked_cells": _count("cell|cells, masked or always empty (such as land)"),
        "empty_samples": _count("empty map|maps"),
        "repeated_times": _count("map|maps that repeats|repeat an earlier time"),
        "undated_records": _count("record|records without a date, at the end of a file"),
        "incomplete_periods": _count("season|seasons or other period|periods with too few samples"),
        "uncovered_times": _count("time|times that a step's window does not cover"),
        "unpaired_times": _count("time|times without a partner in the other field"),
        "unused_values": _count("value|values that gaps kept a step from using"),
    },
    "constant": {"constant_cells": _count("cell|cells without any variance")},
    "gaps": {
        "missing_fraction": lambda share: f"{percent(share)} of the values, which are estimated",
        "note": str,
        "sparse_cells": _count("cell|cells has|have fewer values than there are modes"),
        "sparse_samples": _count("map|maps has|have fewer values than there are modes"),
    },
}
"""Under each title, the phrases for its counts."""


def _explaining(count: int, share: float, what: str = "variance") -> str:
    return f"{counted(count, 'mode|modes explains|explain')} {percent(share)} of the {what}."


def _named(modes: list[int]) -> str:
    return f"{'modes' if modes[1:] else 'mode'} {', '.join(map(str, modes))}"


def _skill(s: Any) -> str:
    found = (
        f"With {counted(s.modes, 'mode|modes')}, the skill out of sample is {s.skill:.3f}: "
        "1 is perfect, and 0 is that of the mean."
    )
    if s.modes or not s.skill_with_that_many:
        return found
    return (
        f"{found} No count of modes beats the mean by more than chance could, so the model "
        "predicts a constant. To fit some all the same, give their count as modes (--modes)."
    )


def _kept(s: Any) -> str:
    so_far = "" if s.decided else " so far"
    return f"The rule {s.rule!r} keeps {counted(s.modes, 'mode|modes')}{so_far}."


def _first_correlation(s: Any) -> str:
    return f"The first pair of series has a correlation of {s.correlations[0]:.3f} in this sample."


FINDINGS: dict[str, Callable[[Any], str]] = {
    "cumulative_fraction": lambda s: _explaining(s.modes, s.cumulative_fraction[-1]),
    "joint_variance_fraction": lambda s: _explaining(s.modes, s.joint_variance_fraction),
    "squared_covariance_fraction": lambda s: _explaining(
        s.modes, sum(s.squared_covariance_fraction), "squared covariance"
    ),
    "redundancy": lambda s: _explaining(s.modes, sum(s.redundancy), "target's variance"),
    "undetermined_modes": lambda s: f"The gaps leave {_named(s.undetermined_modes)} undetermined.",
    "skill": _skill,
    "decided": _kept,
    "left_variance_fraction": _first_correlation,
    "subspace_overlap": lambda s: (
        f"The two sets of patterns overlap by {s.subspace_overlap:.3f}, where 1 is the same span."
    ),
    "pattern_correlation": lambda s: (
        f"The model's map of mode {s.modes[0]} has a correlation of "
        f"{s.pattern_correlation[0]:.3f} with the observed one."
    ),
    "validation_error": lambda s: (
        f"The gaps are filled from {counted(s.modes, 'mode|modes')}, with a root mean square error "
        f"of {s.validation_error:.3g} at held-out values."
    ),
    "lower": lambda s: f"Each eigenvalue is given with its {100 * s.level:g}% interval.",
    "ratios": lambda s: f"A ratio is the share of variance at periods above {s.cutoff:g} samples.",
    "periods": lambda s: "Periods are counted in time steps.",
    "damping_times": lambda s: "So are damping times.",
    "decorrelation_times": lambda s: "Decorrelation times are counted in time steps.",
    "eps": lambda s: (
        f"The chronology rests on {s.series} series, which span {s.first_year} to {s.last_year}."
    ),
}
"""A sentence for a summary that has the key: what was found, or how to read its table."""


def findings(summary: dict[str, Any]) -> list[str]:
    values = SimpleNamespace(**summary)
    return [sentence(values) for key, sentence in FINDINGS.items() if key in summary]
