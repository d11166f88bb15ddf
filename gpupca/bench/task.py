"""The matrix that every contender solves, described in a file that their processes read."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from gpupca.field.field import Field

ARRAYS = ("complete", "samples", "means", "weights", "rows", "columns")


@dataclass(frozen=True)
class Opening:
    """How the user asked for a field to be opened, in values that JSON can hold."""

    source: str | list[str]
    options: dict[str, Any]
    """Those of `open_field`."""
    selections: list[tuple[str, Any, bool]]
    """A coordinate, what is wanted of it, and whether that is a range: JSON has no tuples."""
    weights: str = "auto"

    def field(self) -> "Field":
        from gpupca.field.opening import open_field

        field = open_field(self.source, **self.options)
        for name, wanted, is_range in self.selections:
            field = field.select(**{name: tuple(wanted) if is_range else wanted})
        return field if self.weights == "auto" else field.weighted(self.weights)


@dataclass(frozen=True)
class StoredPart:
    """The variable's stretch in one file."""

    library: str
    """h5py, netCDF4, zarr or NumPy; or gpupca, for the whole of any other input."""
    path: str
    variable: str
    dtype: str
    """How the stored bytes are meant, which may be without their sign."""
    scale: float
    offset: float
    times: int
    depth: int
    """How many times are best read together: those of a chunk."""


@dataclass(frozen=True, eq=False)
class Task:
    """A field's complete cells and the samples that are not empty, centred and weighted."""

    opening: Opening
    dtype: str
    cells_with_gaps: int
    complete: np.ndarray
    """For each of the field's cells, whether it is a column of the matrix."""
    samples: np.ndarray
    """For each of the field's samples, whether it is a row."""
    means: np.ndarray
    """Of the columns. Only the reference may use them."""
    weights: np.ndarray

    parts: list[StoredPart]
    order: list[int]
    """The stored axes of time, of any other sample dimensions, and of space."""
    sample_axes: int
    box: list[tuple[int, int]]
    """On each stored axis, a range that holds the selection."""
    rows: np.ndarray
    """Stored times x the box's members: whether each is a row."""
    columns: np.ndarray
    """Where each column lies in a flattened map of the box."""

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.samples.sum()), len(self.weights)

    def field(self) -> "Field":
        """For gpupca, which has to find the land and the weights for itself."""
        field = self.opening.field()
        return only_cells(field, self.complete) if self.cells_with_gaps else field

    def write(self, file: IO[bytes]) -> None:
        facts = asdict(self)
        arrays = {name: facts.pop(name) for name in ARRAYS}
        np.savez(file, facts=json.dumps(facts, default=_plain), **arrays)
        file.flush()

    def save(self, path: Path) -> None:
        with path.open("wb") as file:
            self.write(file)

    @classmethod
    def load(cls, path: str | Path) -> "Task":
        with Path(path).open("rb") as file:
            # On macOS, a file that is opened by its descriptor keeps its position.
            file.seek(0)
            stored = np.load(file, allow_pickle=False)
            facts = json.loads(stored["facts"].item()) | {name: stored[name] for name in ARRAYS}
        facts["opening"] = Opening(**facts["opening"])
        facts["parts"] = [StoredPart(**part) for part in facts["parts"]]
        return cls(**facts)


def only_cells(field: "Field", keep: np.ndarray) -> "Field":
    import xarray as xr

    (source,) = field.sources
    mask = xr.Variable(source.space_dims, keep.reshape(source.shape(source.space_dims)))
    return replace(field, sources=(source.masked(mask),))


def _plain(value: Any) -> Any:
    """NumPy's numbers and arrays as Python's, and dates as text."""
    is_numeric = isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf"
    return value.tolist() if is_numeric else np.asarray(value).astype(str).tolist()
