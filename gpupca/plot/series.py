"""A series along the samples, on any calendar."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from gpupca.field.labels import Samples
from gpupca.plot.style import BLUE, INK, RED, dress
from gpupca.results.times import clock_of
from gpupca.sources.clock import DAY, Clock

MOST_FILLED = 5000


def draw_series(
    axes: Axes,
    samples: Samples,
    values: np.ndarray,
    *,
    title: str | None = None,
    label: str = "",
    **line: Any,
) -> None:
    """Draw one real number for each sample. Ensemble members are thin lines about their mean.

    With no `line` settings (color, linestyle...) the series is shaded red and blue about zero.
    To add a second series, call again with `line` settings and no title.
    """
    clock = clock_of(samples)
    order = np.argsort(clock.values, kind="stable")
    times = time_axis(axes, clock[order])
    by_member = np.asarray(values, float).reshape(len(times), -1)[order]
    times, by_member = _broken_at_gaps(times, by_member)
    series = np.ma.masked_invalid(by_member).mean(axis=1).filled(np.nan)
    many = by_member.size > MOST_FILLED
    if samples.members > 1:
        colour = line.get("color", "0.5")
        axes.plot(times, by_member, color=colour, linewidth=0.3, alpha=0.5, rasterized=many)
    elif not line and not many:
        places, heights = _with_crossings(times, series)
        for side, colour in ((np.maximum, RED), (np.minimum, BLUE)):
            axes.fill_between(places, side(heights, 0), color=colour, lw=0)
    width = 0.4 if len(times) > 200 else 0.8
    look: dict[str, Any] = {"color": INK, "linewidth": width, "rasterized": many}
    axes.plot(times, series, **look | line)
    if not line:
        axes.axhline(0, color=INK, linewidth=0.4)
    axes.margins(x=0)
    if title is not None or label or not line:
        undated = samples.dims[0] if samples.dims and not clock.calendar else ""
        dress(axes, title or "", undated, label)


def time_axis(axes: Axes, clock: Clock) -> np.ndarray:
    """Set the ticks for these times, and return where on the axis each lies."""
    if clock.calendar is None:
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
        return clock.values
    years, months = clock.fields[:2]
    first, days = int(years.min()), np.ptp(clock.values) / DAY
    if days > 3 * 365:
        axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, steps=[1, 2, 5, 10]))
        axes.ticklabel_format(axis="x", useOffset=False, style="plain")
        return first + clock.years_since(first)
    low, high = clock.values.min(), clock.values.max()
    if days > 90:
        numbers = 12 * years + months - 1
        every = next(n for n in (1, 2, 3, 6, 12) if days / 30.5 / n <= 4.2)
        seconds = clock.month_starts(np.arange(12 * first, numbers.max() + 1, every))
    else:
        hours = next(n for n in (1, 3, 6, 12, 24, 48, 120, 240, 480, 720) if days * 24 / n <= 3.2)
        seconds = np.arange(low // DAY * DAY, high + 1, hours * 3600.0)
    ticks = Clock(seconds[(seconds >= low) & (seconds <= high)], clock.calendar)
    if len(ticks):
        names = [ticks.describe(index).replace(" ", "\n") for index in range(len(ticks))]
        names = [name.removesuffix("-01") for name in names] if days > 90 else names
        axes.set_xticks(first + ticks.years_since(first), names)
    return first + clock.years_since(first)


def _with_crossings(times: np.ndarray, series: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With a point wherever the line crosses zero. Matplotlib finds those one by one, slowly."""
    before = np.flatnonzero(np.sign(series[:-1]) * np.sign(series[1:]) < 0)
    shares = series[before] / (series[before] - series[before + 1])
    crossings = times[before] + shares * (times[before + 1] - times[before])
    return np.insert(times.astype(float), before + 1, crossings), np.insert(series, before + 1, 0)


def _broken_at_gaps(times: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """No line is drawn across a stretch without samples, such as the summers of winter data."""
    steps = np.diff(times)
    gaps = np.flatnonzero(steps > 5 * np.median(steps)) + 1 if len(steps) else np.empty(0, int)
    return np.insert(times, gaps, times[gaps]), np.insert(values, gaps, np.nan, axis=0)
