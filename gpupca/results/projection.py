"""Other data, prepared in one of the ways that `project` offers, and its scores on a fit."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import filterfalse, product
from typing import Any

import numpy as np

from gpupca.engine.matrix import Matrix, open_matrix
from gpupca.errors import InputError
from gpupca.field.cells.fitting import covered_cells
from gpupca.field.field import Field
from gpupca.field.operations.base import Operation
from gpupca.field.operations.fitted import GroupMeans
from gpupca.field.placing import Placing, brings_steps, on_cells, only_picks, weighted_by
from gpupca.field.preparation import Preparation, open_like
from gpupca.field.steps import Record, Step, without_selections
from gpupca.results import series_first, suitability
from gpupca.results.fitted import SAME_DATA, FittedModes
from gpupca.results.footprint import SCORES
from gpupca.results.gap_model import GapModel, filled_before_steps
from gpupca.results.moments import moments_of, with_room_for_maps
from gpupca.results.scores import LEAST_COVERAGE, Scores, price_of_scores, scores_of
from gpupca.results.suitability import Unsuited
from gpupca.sources.units import conversion

STEPS = ("fitted", "own", "none")
CHOICES = (
    "steps='fitted' (--steps fitted) is for raw data like the fit's; 'own' fits the same steps on "
    "this data; 'none' is for data that are anomalies already; and a field with steps of its own "
    "is prepared by those"
)
Period = tuple[Any, Any]
Mixing = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class How:
    """The arguments of `project`."""

    steps: str = "fitted"
    regrid: bool = False
    check: bool = True
    base: Period | None = None
    """For an index: where steps that are fitted on the data put its zero."""
    labels_only: bool = False
    """Read nothing, and give zeros for the scores."""

    def __post_init__(self) -> None:
        if not isinstance(self.steps, str) or self.steps not in STEPS:
            raise InputError(f"steps must be 'fitted', 'own' or 'none', not {self.steps!r}")

    def repeats_the_fit(self, data: Any) -> bool:
        """Whether the data get the fit's own mean, climatology and trend."""
        fields = data if isinstance(data, list | tuple) else [data]
        own_steps = any(isinstance(field, Field) and brings_steps(field) for field in fields)
        return self.steps == "fitted" and not own_steps


@dataclass(frozen=True)
class Centred(Step):
    """A fit's centring, as a step that can stand before a selection. It is never saved."""

    period: Period | None

    only_subtracts = True

    def __str__(self) -> str:
        return "centred"

    def operations(self, record: Record) -> list[Operation]:
        if record.rows < 2:
            raise InputError("one sample has no anomaly from its own mean")
        everywhere = GroupMeans.of_all(record.rows)
        if not self.period or not (inside := record.dates.between(*self.period)).any():
            return [everywhere]
        return [replace(everywhere, fitted_on=np.where(inside, 0, -1))]


def projected(
    fit: FittedModes,
    data: Any,
    how: How,
    patterns: np.ndarray,
    gap_model: GapModel | None = None,
    regress_on: Mixing | None = None,
) -> Scores:
    """The scores of `data` on orthonormal patterns in the weighted space of `fit`.

    With `regress_on`, the data is also regressed on the series that this makes of the scores.
    """
    field = open_like(data, fit.space)
    job = _Projection(fit, how, patterns, gap_model, regress_on)
    try:
        return job.run(field, differences=how.steps == "none")
    except Unsuited as error:
        refusal = Unsuited(f"{field.label}: {error}. {CHOICES}")
    # Anomalies in °C are the same numbers in K, and their units do not say that they are such.
    if _converts_with_offset(field, fit) and suitability.is_of_anomalies(fit.preparation):
        with suppress(Unsuited):
            return job.run(field, differences=True)
    raise refusal


def fitted_scores(
    field: Field,
    preparation: Preparation,
    patterns: np.ndarray,
    gap_model: GapModel | None,
    regress_on: Mixing | None = None,
) -> Scores:
    """With the fit's coefficients and no checks. `field` comes from `Preparation.field_for`."""
    field, gap_model = filled_before_steps(field, gap_model)
    settings = {"center": preparation.center, "preparation": preparation}
    return _swept(field, settings, patterns, preparation.cells, gap_model, regress_on)


@dataclass(frozen=True, eq=False)
class _Projection:
    fit: FittedModes
    how: How
    patterns: np.ndarray
    gap_model: GapModel | None
    regress_on: Mixing | None

    def run(self, field: Field, differences: bool) -> Scores:
        fit, how = self.fit, self.how
        fitted, own_steps = how.repeats_the_fit(field), brings_steps(field)
        placing = Placing("none" if own_steps else how.steps, how.regrid, differences)
        field = on_cells(field, fit.space, fit.preparation.cell_maps, placing)
        if how.steps != "none" and not own_steps:
            field = replace(field, steps=field.steps + without_selections(fit.preparation.steps))
        found = self._with_fitted_steps(field) if fitted else self._with_own_steps(field)
        if self.how.check:
            suitability.check_values(found, self.fit.preparation, fitted)
        return found

    def _with_fitted_steps(self, field: Field) -> Scores:
        preparation = self.fit.preparation
        if field.input_samples.clock.calendar:
            preparation = preparation.with_dates(self.fit.samples)
        if self.how.check:
            suitability.check_dates(field, preparation)
        with _unsuited():
            field = preparation.repeated_on(field)
        if self.how.labels_only:
            return self._blank(field)
        return fitted_scores(field, preparation, self.patterns, self.gap_model, self.regress_on)

    def _with_own_steps(self, field: Field) -> Scores:
        gap_model = self.gap_model
        if gap_model and gap_model.before_steps and not self.how.labels_only:
            # That model holds the fit's mean and seasonal cycle, so it fills only the fit's data.
            if found := self._as_the_data_of_the_fit(field):
                return found
            gap_model = None
        preparation = self.fit.preparation
        if preparation.center and self.how.steps != "none":
            field = replace(field, steps=_centred(field.steps, preparation.steps, self.how.base))
        with _unsuited():
            record = field.record()
            for step in field.steps:
                step.check(record.clock)
                record = step.record_after(record)
        scale = preparation.weights() if field.scales_cells else preparation.scale
        field = weighted_by(field, self.fit.space, scale)
        if self.how.labels_only:
            return self._blank(field)
        settings = {"center": False}
        return _swept(field, settings, self.patterns, preparation.cells, gap_model, self.regress_on)

    def _blank(self, field: Field) -> Scores:
        """Its values pass every check."""
        dtype, cells = np.result_type(self.patterns.dtype, field.dtype), np.zeros(field.shape[1])
        values = np.zeros((field.shape[0], len(self.patterns)), dtype)
        return Scores(field, values, cells, cells, coverage=1.0)

    def _as_the_data_of_the_fit(self, field: Field) -> Scores | None:
        preparation, own = self.fit.preparation, np.nan_to_num(self.fit.scores)
        same_times = np.array_equal(field.input_samples.clock.values, preparation.clock.values)
        if field.steps != preparation.steps or not same_times or field.samples.size != len(own):
            return None
        found = fitted_scores(field, preparation, self.patterns, self.gap_model, self.regress_on)
        mismatch = np.linalg.norm(np.nan_to_num(found.values) - own) / np.linalg.norm(own)
        if mismatch > SAME_DATA:
            return None
        if self.how.base:
            in_base = found.values[field.samples.dates.between(*self.how.base)]
            found = replace(found, values=found.values - np.nanmean(in_base, axis=0))
        return found


def _centred(
    steps: tuple[Step, ...], fits: tuple[Step, ...], base: Period | None
) -> tuple[Step, ...]:
    """With the data's own mean removed, unless other steps than the fit's set another zero."""
    like_the_fit = [*filterfalse(only_picks, steps)] == [*filterfalse(only_picks, fits)]
    if not like_the_fit and any(step.only_subtracts for step in steps):
        return steps
    # Samples that are picked afterwards keep the anomalies that they have in the whole record.
    end = len(steps)
    while end and only_picks(steps[end - 1]) and steps[end - 1] not in fits:
        end -= 1
    return (*steps[:end], Centred(base), *steps[end:])


def _swept(
    field: Field,
    settings: dict[str, Any],
    patterns: np.ndarray,
    cells: np.ndarray,
    gap_model: GapModel | None,
    regress_on: Mixing | None,
) -> Scores:
    given, modes = settings.get("preparation"), len(patterns)
    dtype = np.result_type(patterns.dtype, field.dtype)
    with open_matrix(field, dtype=dtype, complete_for=None, **settings) as matrix:
        matrix.foresee(SCORES.bytes(matrix, modes))
        if regress_on is None:
            matrix.adopt(price_of_scores(modes))
        else:
            matrix.adopt(with_room_for_maps(price_of_scores(modes, 2), modes))
        found = scores_of(matrix, patterns, cells, gap_model)
        if given:
            found = replace(found, lacking=_lacking(matrix, given))
        if series_first.serves(found, fitted=given is not None):
            matrix.release()
            values = series_first.scores_before_steps(field, given, patterns, cells)
            found = replace(found, values=values.astype(found.values.dtype))
        else:
            _require_coverage(found, matrix.pipeline.needs_whole_series)
        if regress_on is None:
            return found
        _require_coverage(found, matrix.pipeline.needs_whole_series)
        return replace(found, slopes=moments_of(matrix, regress_on(found.values)).slopes)


def _lacking(matrix: Matrix, preparation: Preparation) -> float:
    """See `Scores.lacking`. The field's last maps of the cells are the fit's."""
    shares = [0.0]
    for source, maps in zip(matrix.field.sources, preparation.cell_maps, strict=False):
        theirs = covered_cells(source, matrix.first_map) if maps else []
        pairs = zip(reversed(maps), reversed(theirs), strict=False)
        shares += [how.lacking(covered) for how, covered in pairs if covered is not None]
    return max(shares)


def _require_coverage(found: Scores, has_window: bool) -> None:
    if has_window and found.coverage < LEAST_COVERAGE:
        raise InputError(
            f"{found.field.label}: its gaps leave a cell only {found.coverage:.0%} of the samples "
            "after the steps, since a window needs all its values: fill them first"
        )


def _converts_with_offset(field: Field, fit: FittedModes) -> bool:
    ours = [grid.attrs.get("units", "") for grid in fit.space.grids]
    theirs = [str(source.attrs.get("units", "")) for source in field.sources]
    conversions = [conversion(*pair) for pair in product(theirs, ours)]
    return any(found and found[1] for found in conversions)


@contextmanager
def _unsuited() -> Iterator[None]:
    """What a step refuses, another choice of steps may take."""
    try:
        yield
    except InputError as error:
        raise Unsuited(str(error)) from None
