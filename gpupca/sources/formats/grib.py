"""GRIB files, which cfgrib arranges as arrays."""

import copy
import itertools
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from gpupca.backend.cpu import Scratch
from gpupca.errors import InputError, require
from gpupca.sources.arrays import stand_in, with_readers, xarray_catalog
from gpupca.sources.reader import Box, Catalog, FileStamp, Reader, box_shape, reading

TELLING_KEYS = ("shortName", "typeOfLevel", "stepType", "dataType", "gridType", "numberOfPoints")
"""Messages that differ in one of these do not fit in one array."""
FINER_KEYS = (
    *("discipline", "parameterCategory", "parameterNumber", "topLevel", "bottomLevel"),
    *("stepRange", "percentileValue", "experimentVersionNumber"),
)
"""What may tell apart messages that cfgrib puts in one place."""
ADVICE = "give backend_kwargs={'filter_by_keys': KEYS} or --filter-by-keys KEY=VALUE, with one of"
MOST_CHOICES = 20
ECCODES_LOCK = threading.Lock()
"""ecCodes is safe for threads only in some builds."""


class GribReader(Reader):
    """Decodes one message at a time, where cfgrib would hold a box's whole maps at once."""

    storage = "GRIB messages"
    seekable = False
    portable = True
    bytes_per_second = 1e8

    def __init__(self, array: Any, file: FileStamp) -> None:
        self.file, self.shape, self.dtype = file, array.shape, np.dtype(array.dtype)
        self.messages = array.field_id_index
        self.leading = len(array.shape) - array.geo_ndim
        self.chunks = (1,) * self.leading + array.shape[self.leading :]
        self.one_map = copy.copy(array)
        self.one_map.shape, self.one_map.field_id_index = array.shape[self.leading :], {}

    def read(self, box: Box, scratch: Scratch) -> np.ndarray:
        out = scratch("box", box_shape(box), self.dtype)
        positions = itertools.product(*(range(s.start, s.stop) for s in box[: self.leading]))
        places = np.ndindex(out.shape[: self.leading])
        with self.file.opened(), _reading_grib(self.file.path):
            for place, position in zip(places, positions, strict=True):
                out[place] = self._map(position, box[self.leading :])
        return out

    def identity(self) -> object:
        return self.file, self.messages

    def _map(self, position: tuple[int, ...], region: Box) -> Any:
        if position not in self.messages:
            return np.nan
        first, *repeats = self.messages[position]
        values = self._decoded(first, region)
        # cfgrib would take the first, without a word.
        for repeat in repeats:
            if not np.array_equal(values, self._decoded(repeat, region), equal_nan=True):
                raise InputError(self._what_differs(first, repeat))
        return values

    def _decoded(self, message: Any, region: Box) -> np.ndarray:
        array = copy.copy(self.one_map)
        array.field_id_index = {(): [message]}
        with ECCODES_LOCK:
            return array[region]

    def _what_differs(self, *messages: Any) -> str:
        with ECCODES_LOCK:
            ours, theirs = map(self.one_map.index.get_field, messages)
            keys = [key for key in FINER_KEYS if ours.get(key) != theirs.get(key)]
            problem = f"{self.file.path}: it has two different maps for {ours['validityDate']}"
            if not keys:
                return f"{problem}; remove one, or select a period without it"
            choices = [{key: own.get(key) for key in keys} for own in (ours, theirs)]
        return f"{problem}; {ADVICE}: {choices[0]}; {choices[1]}"


def grib_catalog(path: str, backend_kwargs: Mapping[str, Any], names: Sequence[str]) -> Catalog:
    """`names` are the variables wanted, which may settle what a mixed file leaves open."""
    require("cfgrib", f"{path}: a GRIB file", "'gpupca[grib]'")
    file = FileStamp.of(path)
    # Without an index path, cfgrib writes nothing. By default it skips what it cannot read.
    options = {"indexpath": "", "errors": "raise", **backend_kwargs}
    keys = dict(options.pop("filter_by_keys", {}))
    with ECCODES_LOCK, _reading_grib(path):
        dataset, clash = _arranged(file.path, keys, options)
        if dataset is None and names:
            dataset, _ = _arranged(file.path, {"cfVarName": list(names), **keys}, options)
        if dataset is None or not dataset.variables:
            telling = tuple(dict.fromkeys([*TELLING_KEYS, *clash]))
            raise InputError(f"{path}: {_which_keys(file.path, keys, telling)}")
    return _catalog(dataset, path, file)


def _arranged(path: str, keys: dict[str, Any], options: dict[str, Any]) -> tuple[Any, list[str]]:
    """The dataset; or None if the messages do not make one, and the key that cfgrib blames."""
    import cfgrib

    try:
        return cfgrib.open_file(path, filter_by_keys=keys, **options), []
    except cfgrib.DatasetBuildError as error:
        return None, list(error.args[1:2])
    except TypeError as error:
        raise InputError(f"backend_kwargs: {error}") from error


def _catalog(dataset: Any, path: str, file: FileStamp) -> Catalog:
    variables = {}
    readers: dict[str, Callable[[], Reader]] = {}
    for name, variable in dataset.variables.items():
        values = variable.data
        if hasattr(values, "field_id_index"):
            readers[name] = partial(GribReader, values, file)
            values = stand_in(values.shape, values.dtype)
        variables[name] = xr.Variable(variable.dimensions, values, variable.attributes)
    return with_readers(xarray_catalog(xr.Dataset(variables), path, (file,)), readers)


def _which_keys(path: str, given: dict[str, Any], keys: tuple[str, ...]) -> str:
    """The filters that would each give one field, with only the keys that tell them apart."""
    problem = "it mixes GRIB messages that do not fit in one array"
    kinds = _kinds(path, given, keys)
    if not kinds:
        problem, given = f"no GRIB message has the keys {given}", {}
        kinds = _kinds(path, given, keys)
    telling = [key for key in keys if len({kind[key] for kind in kinds}) > 1] or keys[:1]
    filters = [str(given | {key: kind[key] for key in telling}) for kind in kinds]
    if len(filters) > MOST_CHOICES:
        filters[MOST_CHOICES:] = [f"and {len(filters) - MOST_CHOICES} more"]
    return f"{problem}; {ADVICE}: {'; '.join(filters)}"


def _kinds(path: str, given: dict[str, Any], keys: tuple[str, ...]) -> list[dict[str, Any]]:
    """The distinct values of `keys` among the messages that pass the `given` filter."""
    import cfgrib

    allowed = {key: np.atleast_1d(value).tolist() for key, value in given.items()}
    kinds = {}
    for _, message in cfgrib.FileStream(path, errors="raise").items():
        if all(message.get(key) in values for key, values in allowed.items()):
            kind = {key: message.get(key) for key in keys}
            kinds[tuple(kind.values())] = kind
    return list(kinds.values())


@contextmanager
def _reading_grib(path: str) -> Iterator[None]:
    import eccodes

    with reading(path):
        try:
            yield
        except eccodes.GribInternalError as error:
            raise OSError(error) from error
