"""The widths of cells along one axis, from their centres."""

import numpy as np

EVEN_TOLERANCE = 0.03
"""In steps, how far a centre may lie from an even ladder. Gaussian latitudes reach 0.016."""
ROUNDING = 0.011
"""In degrees, the error of coordinates that were written with two decimals."""
GAP_RATIO = 1.75
"""A step this much longer than those beside it skips cells. One skipped cell makes it 2."""
STEADY_RATIO = 1.2
"""Steps that differ by less than this belong to one stretch of a grid."""
POLAR_REACH = 0.9
"""A row nearer to a pole than this many steps owns the cap. Gaussian rows lie at 0.77."""


def is_even(centres: np.ndarray) -> bool:
    """Whether centres in degrees are evenly spaced, apart from stretches that were cut out."""
    if _is_ladder(centres):
        return True
    steps = np.diff(np.unique(centres[np.isfinite(centres)]))
    steps = steps[~_gaps(steps)]
    if len(steps) < 2:
        return True
    step = steps.mean()
    tolerance = max(EVEN_TOLERANCE * step, min(ROUNDING, 5 * EVEN_TOLERANCE * step))
    return bool(abs(np.cumsum(steps - step)).max() <= tolerance)


def edges(centres: np.ndarray, with_gaps: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's lower and upper edge, halfway to its neighbours. The centres may have any order.

    A cell at an end, or beside a stretch that was cut out, is symmetric about its centre.
    """
    distinct, places = np.unique(centres, return_inverse=True)
    steps = np.diff(distinct)
    if with_gaps:
        steps[_gaps(steps)] = np.nan
    below, above = np.append(np.nan, steps), np.append(steps, np.nan)
    below = np.where(np.isnan(below), above, below)
    above = np.where(np.isnan(above), below, above)
    lower = distinct - np.nan_to_num(below, nan=1) / 2
    upper = distinct + np.nan_to_num(above, nan=1) / 2
    return lower[places], upper[places]


def band_heights(lat: np.ndarray, bounds: np.ndarray | None = None) -> np.ndarray:
    """The difference of sin(latitude) across each row: its area for a radian of longitude."""
    if bounds is not None:
        south, north = bounds.T
    elif (quadrature := _gaussian_weights(lat)) is not None:
        return quadrature
    else:
        south, north = edges(lat)
        reach = POLAR_REACH * (north - south)
        north[(lat == np.nanmax(lat)) & (90 - lat < reach)] = 90
        south[(lat == np.nanmin(lat)) & (90 + lat < reach)] = -90
    south, north = (np.sin(np.radians(edge.clip(-90, 90))) for edge in (south, north))
    return abs(north - south)


def meridians(lon: np.ndarray) -> np.ndarray:
    """Degrees east of the grid's western end. Copies of one meridian get exactly the same value."""
    if _is_ladder(lon) and abs(lon[-1] - lon[0]) < 360 - ROUNDING:
        return lon - lon.min()
    known = np.isfinite(lon)
    east = np.full(len(lon), np.nan)
    if not known.any():
        return east
    unwrapped = np.unwrap(lon[known], period=360)
    steps = abs(np.diff(unwrapped))
    slack = min(ROUNDING, 0.01 * np.median(steps)) if len(steps) else 0
    turned = (unwrapped - unwrapped.min() + slack) % 360 - slack
    ladder = np.sort(turned)
    distinct = ladder[np.diff(ladder, prepend=-np.inf) > slack]
    east[known] = distinct[np.searchsorted(distinct, turned, side="right") - 1]
    return east


def column_widths(lon: np.ndarray, bounds: np.ndarray | None = None) -> np.ndarray:
    """In radians. Every copy of a repeated meridian gets the full width."""
    east = meridians(lon)
    distinct = np.unique(east[np.isfinite(east)])
    # Writers disagree on whether the bounds of a repeated meridian halve it.
    if bounds is not None and len(distinct) == len(lon):
        widths = abs(bounds[:, 1] - bounds[:, 0])
        across_date_line = (widths > 180) & (widths < 360)
        return np.radians(np.where(across_date_line, 360 - widths, widths))
    lower, upper = edges(east)
    if len(distinct) > 1:
        seam = distinct[0] + 360 - distinct[-1]
        if seam < GAP_RATIO * np.diff(distinct)[[0, -1]].max():
            lower[east == distinct[0]] = distinct[0] - seam / 2
            upper[east == distinct[-1]] = distinct[-1] + seam / 2
    return np.radians(upper - lower)


def _is_ladder(centres: np.ndarray) -> bool:
    """Whether all steps are the same. It spares most small fits the general case."""
    steps = centres[1:] - centres[:-1]
    return len(steps) > 0 and bool(abs(steps - steps[0]).max() < 1e-9)


def _gaps(steps: np.ndarray) -> np.ndarray:
    """Which steps jump from one steady stretch to another, as when the tropics are left out."""
    gaps = np.zeros(len(steps), bool)
    if len(steps) < 3:
        return gaps
    ratios = steps[1:] / steps[:-1]
    steady = np.pad(abs(np.log(ratios)) < np.log(STEADY_RATIO), 1, constant_values=True)
    long = (ratios[:-1] > GAP_RATIO) & (ratios[1:] < 1 / GAP_RATIO)
    gaps[1:-1] = long & steady[:-3] & steady[3:]
    return gaps


def _gaussian_weights(lat: np.ndarray) -> np.ndarray | None:
    """The quadrature weights, if `lat` are all the latitudes of a Gaussian grid."""
    count = len(lat)
    first_zero_of_bessel_j0 = 2.4048
    step = 180 / (count + 0.5)
    outermost = 90 - step * first_zero_of_bessel_j0 / np.pi
    if count < 4 or not abs(lat.max() - outermost) < EVEN_TOLERANCE * step:
        return None
    from scipy.special import roots_legendre

    sines, weights = roots_legendre(count)
    ranks = lat.argsort().argsort()
    if abs(np.degrees(np.arcsin(sines))[ranks] - lat).max() > EVEN_TOLERANCE * step:
        return None
    return weights[ranks]
