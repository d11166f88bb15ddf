"""Whether variables that are analysed together have the same samples."""

from collections.abc import Sequence

import numpy as np

from gpupca.errors import InputError
from gpupca.sources.joining.common_times import SHORTEST_MONTH
from gpupca.sources.joining.repeats import check_repeats
from gpupca.sources.joining.series import same_values
from gpupca.sources.source import Source


def check_same_samples(sources: Sequence[Source]) -> None:
    for source in sources:
        check_repeats(source)
    check_same_labels(sources)


def check_same_labels(sources: Sequence[Source]) -> None:
    """The part of that which reads no data."""
    first = sources[0]
    for other in sources[1:]:
        shapes = first.shape(first.sample_dims), other.shape(other.sample_dims)
        clocks = first.clock, other.clock
        dated = all(clock.calendar for clock in clocks)
        _check_coordinates(first, other, skip_time=dated)
        if shapes[0] == shapes[1] and not dated:
            continue
        # Monthly means of two variables may be stamped on different days of the month.
        monthly = dated and np.diff(clocks[0].values).min(initial=np.inf) > SHORTEST_MONTH
        parts = slice(2 if monthly else 4)
        if shapes[0] != shapes[1] or (clocks[0].fields[parts] != clocks[1].fields[parts]).any():
            spans = [f"{len(c)} times, {c.describe(0)} to {c.describe(-1)}" for c in clocks]
            raise InputError(
                f"{first.label} ({spans[0]}) and {other.label} ({spans[1]}) do not have the "
                "same samples; select a common period"
            )


def _check_coordinates(first: Source, other: Source, skip_time: bool) -> None:
    for ours, theirs in list(zip(first.sample_dims, other.sample_dims, strict=False))[skip_time:]:
        labelled = ours in first.coords and theirs in other.coords
        if (
            labelled
            and not same_values(first.coords[ours].values, other.coords[theirs].values).all()
        ):
            raise InputError(
                f"{first.label} and {other.label} do not have the same samples: "
                f"their {ours} differs in its values or their order"
            )
