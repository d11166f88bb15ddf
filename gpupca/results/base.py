"""What every result shares: how it was made, saving, and its summary."""

import html
import json
from dataclasses import asdict, dataclass, field, fields
from datetime import UTC, datetime
from typing import Any, ClassVar, Self

import numpy as np

from gpupca.engine import phases
from gpupca.engine.matrix import Matrix
from gpupca.output import PathLike, atomic, writes_csv
from gpupca.results import checksum
from gpupca.results.archive import FORMAT, LAYOUT, Reader, Writer
from gpupca.results.assumptions import about_field
from gpupca.results.netcdf import with_chunk_checksums, write_netcdf
from gpupca.results.text import as_text
from gpupca.version import __version__

DETAILS = ("assumed", "phases")
"""Saved apart, since version 0.2.0 wrote none of them, and refuses a run that has them."""


@dataclass(frozen=True)
class Run:
    """How a result was made."""

    input: str
    solver: str
    device: str
    weights: str
    passes: int
    reads: float
    """How often the input was read; passes over cached panels read nothing."""
    seed: int
    seconds: float
    history: str
    steps: tuple[str, ...] = ()
    counts: dict[str, Any] = field(default_factory=dict)
    """What was masked, missing or constant. Only what occurred is listed."""
    assumed: dict[str, str] = field(default_factory=dict)
    """In words: the samples, how their dates were read, and which weights were taken and why."""
    phases: dict[str, float] = field(default_factory=dict)
    """The seconds spent reading, preparing, solving and finishing."""
    paths: tuple[str, ...] = field(default=(), compare=False)
    """The input files, which `save` will not overwrite. They are not saved."""

    @classmethod
    def of(cls, matrix: Matrix, solver: str, seed: int, **more: Any) -> "Run":
        survey, source, usage = matrix.surveyed(), matrix.field, matrix.usage
        phases.begin(phases.FINISHING)
        spent = phases.so_far()
        limited = survey.missing_fraction and any(s.has_valid_range for s in source.sources)
        assumed, left_out = about_field(source, matrix.center)
        counts = {
            "masked_cells": len(survey.cells) - survey.shape[1],
            "constant_cells": int(np.count_nonzero(survey.cell_variances == 0)),
            "empty_samples": len(survey.samples) - survey.shape[0],
            "missing_fraction": survey.missing_fraction,
            "note": limited and "values outside the file's valid range count as missing",
            **left_out,
            "levels": source.level_note,
            "unused_values": survey.lost,
            "resumed_passes": usage.resumed_passes,
        }
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        return cls(
            input=source.label,
            solver=solver,
            device=usage.location,
            weights=source.weighting,
            passes=usage.passes,
            reads=round(usage.reads, 3),
            seed=seed,
            seconds=sum(spent.values()),
            history=f"{now}: gpupca {__version__}",
            steps=tuple(source.describe_steps()),
            counts={name: count for name, count in (counts | more).items() if count},
            assumed=assumed,
            phases=spent,
            paths=source.paths,
        )

    def write(self, writer: Writer) -> None:
        saved = {name: value for name, value in asdict(self).items() if name != "paths"}
        writer.value("run details", {name: saved.pop(name) for name in DETAILS})
        writer.value("run", saved)
        if not writer.prefix:
            writer.attrs |= {name: getattr(self, name) for name in ("solver", "weights", "history")}
            writer.attrs |= {
                "device": self.device_kind,
                "passes": np.int32(self.passes),
                "seed": self.seed,
            }

    @classmethod
    def read(cls, reader: Reader) -> "Run":
        stored = reader.value("run")
        if reader.has("run details"):
            stored = stored | reader.value("run details")
        return cls(**stored | {"steps": tuple(stored["steps"])})

    @property
    def device_kind(self) -> str:
        return "cuda" if self.device.startswith("cuda") else "cpu"

    def summary(self) -> dict[str, Any]:
        steps = {"steps": list(self.steps)} if self.steps else {}
        how = {"weights": self.weights, "solver": self.solver, "device": self.device}
        cost: dict[str, Any] = {"passes": self.passes, "reads": self.reads}
        cost["seconds"] = round(self.seconds, 3)
        if self.phases:
            cost["phases"] = {name: round(seconds, 3) for name, seconds in self.phases.items()}
        return {"input": self.input, **steps, **self.assumed, **self.counts, **how, **cost}


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """A subclass sets `kind` and implements `write`, `read` and `summary`."""

    kind: ClassVar[str]
    run: Run
    """How the result was made: its solver, device, passes and time."""

    def __post_init__(self) -> None:
        for member in fields(self):
            if isinstance(value := getattr(self, member.name), np.ndarray):
                value.flags.writeable = False

    def write(self, writer: Writer) -> None:
        raise NotImplementedError

    @classmethod
    def read(cls, reader: Reader) -> Self:
        raise NotImplementedError

    def summary(self) -> dict[str, Any]:
        """Plain values for JSON. Lists of floats have one entry for each mode."""
        raise NotImplementedError

    def save(self, path: PathLike) -> None:
        """Write one NetCDF file. Whatever was at `path` stays until the new file is complete."""
        writer = Writer(kind=self.kind)
        self.write(writer)
        writer.attrs["title"] = f"Result of gpupca: {self.kind}"
        writer.attrs |= {"gpupca_format": np.int32(FORMAT), "gpupca_kind": self.kind}
        writer.attrs[LAYOUT] = json.dumps(writer.layout)
        with atomic(path, self.run.paths) as temporary:
            writes_csv(path, is_table=False)
            write_netcdf(with_chunk_checksums(writer.dataset()), temporary)
            checksum.seal(temporary)

    def saved_units(self, name: str) -> str:
        """The units with which `save` writes an array, such as "pcs"."""
        writer = Writer(kind=self.kind)
        self.write(writer)
        return writer.units(name)

    def __repr__(self) -> str:
        return f"<gpupca {self.kind} result>\n{as_text(self.summary())}"

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"
