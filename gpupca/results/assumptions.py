"""What was assumed of a field and what was left out of it, for a summary."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from gpupca.field.field import Field
from gpupca.field.labels import Samples
from gpupca.results.wording import counted
from gpupca.sources.clock import DAY, Clock
from gpupca.sources.joining.repeats import count_repeats

TIME_UNITS = {"year": 365.25 * DAY, "month": 30.44 * DAY, "day": DAY, "hour": 3600, "minute": 60}
CALENDAR_SLACK = 0.09
"""By how much a step may differ from a whole number of those: February is 8% short."""


def about_input(field: Field) -> dict[str, Any]:
    """The summary's keys for other data that a result is applied to."""
    steps = {"steps": field.describe_steps()} if field.has_steps else {}
    return {"input": field.label, **_about_samples(field), **steps, **_times_left_out(field)}


def about_field(field: Field, center: bool) -> tuple[dict[str, str], dict[str, int]]:
    """Phrases for what was assumed, and counts of what was left out or counted once."""
    weighting = _distinct(own.explanation for own in field.weighed)
    if field.balance and field.sources[1:]:
        weighting += "; each variable is then scaled to a total variance of 1"
    assumed = _about_samples(field) | {"weighting": weighting}
    if not center:
        assumed["preparation"] = "each cell keeps its mean"
    elif not field.has_steps:
        assumed["preparation"] = "each cell's mean is removed, but no seasonal cycle or trend"
    copies = sum(own.copies for own in field.weighed)
    return assumed, _times_left_out(field) | {"repeated_cells": copies}


def _about_samples(field: Field) -> dict[str, str]:
    dates = _distinct(source.dating for source in field.sources)
    if field.input_samples.clock.leads:
        dates += "; a forecast is dated by its start plus its lead"
    return {"sampling": _sampling(field.samples), "dates": dates}


def _times_left_out(field: Field) -> dict[str, int]:
    first, record = field.sources[0], field.record()
    counts = Counter(repeated_times=count_repeats(first), undated_records=first.undated)
    for step in field.steps:
        counts.update(step.left_out(record.clock))
        record = step.record_after(record)
    return {name: count for name, count in counts.items() if count}


def _distinct(phrases: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(phrases))


def _sampling(samples: Samples) -> str:
    """As in "time 480 x member 5, from 1981-01-01 to 2020-12-01, 1 month apart"."""
    clock, text = samples.clock, str(samples.size)
    if samples.dims[1:]:
        text = " x ".join(f"{dim} {size}" for dim, size in samples.sizes.items())
    if clock.calendar is None:
        return text
    first, last = (clock.describe(int(end(clock.values))) for end in (np.argmin, np.argmax))
    return f"{text}, from {first} to {last}{_spacing(clock)}"


def _spacing(clock: Clock) -> str:
    steps = np.sort(abs(np.diff(clock.values)))
    if not steps.any():
        return ""
    usual = steps[len(steps) // 2]
    even = max(usual - steps[0], steps[-1] - usual) <= 2 * CALENDAR_SLACK * usual
    for unit, seconds in TIME_UNITS.items():
        count = round(usual / seconds)
        if count and abs(usual / seconds - count) <= CALENDAR_SLACK / 2:
            apart = counted(count, f"{unit}|{unit}s apart")
            return f", {apart}" if even else f", mostly {apart}"
    return ""
