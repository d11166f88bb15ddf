"""Whether other data suit the mean, climatology and trend of a fit.

Only what is evident is refused: a biased model or a warmer climate may be projected on purpose.
"""

import numpy as np

from gpupca.errors import InputError
from gpupca.field.field import Field
from gpupca.field.operations.fitted import VARIANCE
from gpupca.field.preparation import Preparation
from gpupca.field.steps import Step
from gpupca.results.scores import Scores
from gpupca.results.times import MONTHLY, UNEVENNESS, usual_step
from gpupca.sources.clock import DAY, Clock

OTHER_STEP = 1.5
"""Time steps that differ by this factor are not the same one in another calendar."""
ABSURD = 15.0
"""Typical anomalies of this many of the fit's standard deviations are no climate's."""
SUSPECT = 2.5
"""The same, where the dates or the steps already suggest that a seasonal cycle is left over."""
LEAST_SAMPLES_FOR_A_MEAN = 12
"""Fewer can average to zero by chance, as a dry spell does."""
MOST_LACKING = 1e-3
"""Of a mean's area. If that part is 10 K colder, a PDO index is 0.03 standard deviations off."""
REGULAR_SHARE = 0.8
"""Of a record's steps, which must be its usual one for it to have a step at all."""
SMALL_SHARE = 0.1
"""Of a sum of squares: less is taken for none."""
PROBED_SAMPLES = 24


class Unsuited(InputError):
    """The data do not suit the steps. The caller knows what the user can do about it."""


def check_dates(field: Field, preparation: Preparation) -> None:
    """Refuse, before anything is read, another time step and dates far from a fitted trend."""
    theirs, ours = field.input_samples.clock, preparation.clock
    if _needs_another_step(theirs, ours, preparation.steps):
        steps = (f"{usual_step(clock.values) / DAY:.3g} days" for clock in (theirs, ours))
        raise Unsuited("its time step is {}, and the steps were fitted on one of {}".format(*steps))
    check_trend(theirs, preparation)


def check_trend(clock: Clock, preparation: Preparation) -> None:
    """A trend is carried at most as far beyond its record as that is long."""
    theirs, ours = clock.valid, preparation.clock.valid
    if not any(step.removes_trend for step in preparation.steps):
        return
    if bool(theirs.calendar) != bool(ours.calendar):
        return  # The step itself refuses that.
    times, fitted = (c.years_since(1970) if c.calendar else c.values for c in (theirs, ours))
    beyond = np.maximum(fitted.min() - times, times - fitted.max())
    if beyond.max() > np.ptp(fitted):
        raise Unsuited(
            f"{theirs.describe(int(beyond.argmax()))} lies far outside the trend that was fitted "
            f"from {ours.describe(0)} to {ours.describe(-1)}"
        )


def check_values(found: Scores, preparation: Preparation, fitted: bool) -> None:
    """Refuse what was left of the data after the `fitted` steps, or after steps of its own."""
    if found.lacking > MOST_LACKING and preparation.pipeline.regressions:
        raise Unsuited(
            f"it lacks {found.lacking:.1%} of the area behind the fit's mean over cells, so the "
            "fit's mean and climatology do not apply to its own"
        )
    variances = preparation.fitted[VARIANCE][0] * preparation.scale**2
    used = np.flatnonzero((variances > 0) & ~np.isnan(found.means))
    if not len(used):
        return
    if fitted and _were_anomalies(found, preparation, used, variances[used].sum()):
        raise Unsuited("its values are anomalies already, and the fit would remove its mean again")
    # The median, since a cell that hardly varied in the fit can give any ratio.
    ratios = found.mean_squares[used] / variances[used]
    size = np.quantile(ratios, 0.5, weights=variances[used], method="inverted_cdf") ** 0.5
    if size > ABSURD:
        raise Unsuited(f"its anomalies come out {size:.0f} times as large as the fit's")
    if size > SUSPECT and (cause := _cause_of_a_seasonal_cycle(found.field, preparation, fitted)):
        raise Unsuited(f"its anomalies come out {size:.1f} times as large as the fit's: {cause}")


def is_of_anomalies(preparation: Preparation) -> bool:
    """Whether the fit's data had a level within a few of their standard deviations of zero."""
    level = np.ravel(preparation.removed(slice(1))) * preparation.scale
    variances = preparation.fitted[VARIANCE][0] * preparation.scale**2
    return bool(np.nansum(abs(level) ** 2) < SUSPECT**2 * np.nansum(variances))


def _needs_another_step(theirs: Clock, ours: Clock, steps: tuple[Step, ...]) -> bool:
    ratio = _step_ratio(theirs, ours)
    if 1 / OTHER_STEP < ratio < OTHER_STEP:
        return False
    for step in steps:
        if _is_climatology(step):
            # Every third month is as good as any, but a month's mean is not one of its days.
            if ratio < 1 or usual_step(ours.values) < MONTHLY:
                return True
        elif step.averages_times:
            return False  # The steps after it get the time step that it makes.
        elif step.mixes_times and not (step.only_subtracts or step.ignores_time_step):
            return True  # Its window is counted in samples.
    return False


def _step_ratio(theirs: Clock, ours: Clock) -> float:
    """1 unless both have a step. A few chosen dates, or forecasts' starts, have none."""
    if any(not clock.calendar or clock.leads or len(clock) < 3 for clock in (theirs, ours)):
        return 1.0
    step, fitted = usual_step(theirs.values), usual_step(ours.values)
    regular = np.isclose(abs(np.diff(theirs.values)), step, rtol=UNEVENNESS).mean() > REGULAR_SHARE
    return step / fitted if regular and step and fitted else 1.0


def _is_climatology(step: Step) -> bool:
    return step.only_subtracts and not step.removes_trend


def _cause_of_a_seasonal_cycle(field: Field, preparation: Preparation, fitted: bool) -> str:
    if not any(map(_is_climatology, preparation.steps)):
        return ""
    ratio = _step_ratio(field.input_samples.clock, preparation.clock)
    if fitted and ratio > OTHER_STEP:
        return "it has a longer time step, and may hold means that the climatology does not suit"
    # Data of a shorter step vary more than the fit's, with no seasonal cycle.
    alike = _step_ratio(field.samples.clock, preparation.clock) > 1 / OTHER_STEP
    if not fitted and field.steps and alike and not any(map(_is_climatology, field.steps)):
        return "its own steps take the place of the fit's, and they remove no climatology"
    return ""


def _were_anomalies(
    found: Scores, preparation: Preparation, used: np.ndarray, total: float
) -> bool:
    """Whether the data's mean is minus what the steps removed, so that it was zero before."""
    means = found.means[used]
    shift = np.vdot(means, means).real
    # A fit without a climatology may be one of anomalies, whose mean over some periods is zero.
    least = SMALL_SHARE if any(map(_is_climatology, preparation.steps)) else 1.0
    if shift < least * total or found.filled.sum() < LEAST_SAMPLES_FOR_A_MEAN:
        return False
    # Random samples of the fit, since evenly spaced ones could all fall in one season.
    rows = np.random.default_rng(0).integers(preparation.pipeline.rows, size=PROBED_SAMPLES)
    removed = sum(np.ravel(preparation.removed(slice(row, row + 1))) for row in rows) / len(rows)
    before = means + np.nan_to_num(removed * preparation.scale)[used]
    return bool(np.vdot(before, before).real < SMALL_SHARE * shift)
