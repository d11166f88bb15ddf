"""What every step says of itself. Nothing else in the package asks which step it has."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Self

import numpy as np

from gpupca.errors import InputError
from gpupca.field.labels import Samples
from gpupca.field.operations.base import Fitted, Operation
from gpupca.sources.clock import Clock
from gpupca.sources.roles import named_role

MEMBER = re.compile(r"members?(_id)?|reali[sz]ations?|ens|ensemble(_member)?|number|runs?")
"""Names for one and the same dimension. A model is no member."""


@dataclass(frozen=True, eq=False)
class Record:
    """The samples that reach a step."""

    clock: Clock
    members: int
    """How many samples each time has. They are consecutive rows."""
    training: Clock
    """The times, before any step, of the data that the steps are fitted on."""
    fitting: bool = True
    """Whether that is this data."""
    labels: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """Those of a time's samples: see `Samples.labels`."""

    @classmethod
    def of(cls, samples: Samples) -> "Record":
        return cls(samples.clock, samples.members, samples.clock, labels=samples.labels)

    @property
    def rows(self) -> int:
        return len(self.clock) * self.members

    @property
    def dates(self) -> Clock:
        """Of each row."""
        return self.clock.by_row(self.members)

    def by_member(self, labels: np.ndarray) -> np.ndarray:
        """From the new time of each time to the new row of each row. -1 stays -1."""
        rows = labels[:, None] * self.members + np.arange(self.members)
        return np.where(labels[:, None] < 0, -1, rows).reshape(-1)

    def dimension(self, name: str) -> str | None:
        """This record's name for a dimension. Other data may call its leads steps."""
        if name in self.labels:
            return name
        alike = [dim for dim in self.labels if named_role(dim) == named_role(name) == "lead"]
        members = [dim for dim in self.labels if MEMBER.fullmatch(dim) and MEMBER.fullmatch(name)]
        return next(iter(alike + members), None)

    def places_along(self, dim: str) -> np.ndarray:
        """For each of a time's samples."""
        shape = [len(labels) for labels in self.labels.values()]
        return np.unravel_index(np.arange(self.members), shape)[list(self.labels).index(dim)]

    def take(self, dim: str, positions: np.ndarray) -> "Record":
        """At some ascending positions along a dimension other than time."""
        kept, clock = np.isin(self.places_along(dim), positions), self.clock
        if clock.leads:
            clock = replace(clock, leads=replace(clock.leads, amounts=clock.leads.amounts[kept]))
        labels = self.labels | {dim: tuple(self.labels[dim][place] for place in positions)}
        return replace(self, clock=clock, members=int(kept.sum()), labels=labels)

    def without(self, dim: str) -> "Record":
        """After a mean over a dimension other than time. One over leads is dated by its start."""
        first, last = (self.take(dim, np.array([end])) for end in (0, len(self.labels[dim]) - 1))
        clock = first.clock
        if clock.leads and last.clock.leads and not clock.leads.equals(last.clock.leads):
            clock = replace(clock, leads=None)
        return replace(
            first, clock=clock, labels={d: n for d, n in self.labels.items() if d != dim}
        )


_KINDS: dict[str, type["Step"]] = {}


@dataclass(frozen=True)
class Step(ABC):
    """A subclass is a frozen dataclass of numbers, text and tuples, and is saved by its name.

    The defaults are the safe ones: an analysis that needs more of a step refuses it.
    """

    mixes_times: ClassVar[bool] = True
    """Whether it uses values at other times, so that gaps must be filled before it."""
    is_selection: ClassVar[bool] = False
    """Whether it picks times of this record, and so is not repeated on other data."""
    only_subtracts: ClassVar[bool] = False
    """Whether it keeps every sample, and takes from it only a fitted function of time."""
    scales_cells: ClassVar[bool] = False
    removes_trend: ClassVar[bool] = False
    averages_times: ClassVar[bool] = False
    """Whether an index of shorter steps must go through it too, to be paired with the result."""
    ignores_time_step: ClassVar[bool] = False
    """Whether it does the same whatever the time step is, as a mean over members does."""
    commutes_with_means: ClassVar[bool] = True
    """Whether its `removed_terms` still hold after a later step that `averages_times`."""

    def __init_subclass__(cls) -> None:
        _KINDS[cls.__name__.lower()] = cls

    @property
    def can_be_undone(self) -> bool:
        """Whether the samples that it keeps get their values back in a reconstruction."""
        return self.only_subtracts or not self.mixes_times

    @abstractmethod
    def __str__(self) -> str:
        """For summaries, as in "detrended"."""

    @abstractmethod
    def operations(self, record: Record) -> list[Operation]:
        """What it does to panels."""

    def kept_times(self, clock: Clock) -> np.ndarray | None:
        """For each new time, the old one that gives it its date; None if the times stay."""
        return None

    def check(self, clock: Clock) -> None:
        """Refuse a record that it does not suit, as soon as the user asks for it."""
        self.kept_times(clock)

    def check_other_data(self, samples: Samples, training: Clock, fitted: Fitted) -> None:  # noqa: B027
        """Refuse other data if what was `fitted` does not apply to its analysed `samples`."""

    def would_average(self, clock: Clock) -> bool:
        """For a step that `averages_times`: whether this record has shorter steps than it makes."""
        return True

    def describe(self, clock: Clock) -> str:
        """With what it came to on this record."""
        return str(self)

    def left_out(self, clock: Clock) -> dict[str, int]:
        """What it drops of this record without being asked to, by the summary's name for it."""
        return {}

    def for_part_of_record(self) -> Self:
        """Itself, to be fitted again on the training times of a cross-validation."""
        return self

    def before_cell_map(self) -> "Step":
        """What is left of it once a later map of the cells has taken over its scaling."""
        return self

    def removed_terms(self, earlier: np.ndarray, samples: Samples) -> np.ndarray:
        """samples x terms: the functions of time that are gone from every cell after it.

        Cross-validation fits them again, and Rule N counts them. `earlier` are those that were
        gone before it, and `samples` those after all steps.
        """
        raise InputError(f"this analysis cannot allow for the step '{self}'")

    def record_after(self, record: Record) -> Record:
        kept = self.kept_times(record.clock)
        return record if kept is None else replace(record, clock=record.clock[kept])

    def samples_after(self, samples: Samples) -> Samples:
        kept = self.kept_times(samples.clock)
        return samples if kept is None else samples.at(kept)

    def to_json(self) -> dict[str, Any]:
        """Without defaults, so that a release that lacks a setting still reads other results."""
        given = {own.name: getattr(self, own.name) for own in fields(self)}
        changed = {
            own.name: given[own.name] for own in fields(self) if given[own.name] != own.default
        }
        return {"step": type(self).__name__.lower(), **changed}

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "Step":
        settings = {name: _frozen(value) for name, value in stored.items()}
        if (name := settings.pop("step")) not in _KINDS:
            raise InputError(f"the result has the unknown step {name!r}: upgrade gpupca")
        if unknown := settings.keys() - {own.name for own in fields(_KINDS[name])}:
            raise InputError(f"the result's {name} has the unknown {unknown.pop()}: upgrade gpupca")
        return _KINDS[name](**settings)


def without_selections(steps: Sequence[Step]) -> tuple[Step, ...]:
    return tuple(step for step in steps if not step.is_selection)


def removed_terms(steps: Sequence[Step], samples: Samples) -> np.ndarray:
    """samples x terms: the functions of time that centring and the steps take from each cell."""
    terms = np.ones((samples.size, 1))
    for position, step in enumerate(steps):
        if not step.commutes_with_means and any(own.averages_times for own in steps[position:]):
            raise InputError(f"this analysis allows for '{step}' only after the means are taken")
        terms = step.removed_terms(terms, samples)
    return terms


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
