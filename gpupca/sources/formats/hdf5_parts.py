"""The other files in which an HDF5 dataset keeps its values."""

import itertools
import os
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from pathlib import Path

import h5py

from gpupca.errors import InputError
from gpupca.sources.reader import FileStamp

Opener = Callable[[str], h5py.File]


def files_behind(dataset: h5py.Dataset, open_file: Opener) -> tuple[FileStamp, ...]:
    """Its own file, its external storage, and the sources of a virtual one, to any depth."""
    paths = dict.fromkeys(_paths_behind(dataset, open_file, visited=set()))
    # The caller's own file may be a stream, or have been moved.
    return tuple(FileStamp.of(path) for path in paths if path.is_file())


def _paths_behind(
    dataset: h5py.Dataset, open_file: Opener, visited: set[tuple[Path, str]]
) -> Iterator[Path]:
    # Where a link leads to another file, h5py gives that file.
    own = Path(dataset.file.filename).absolute()
    yield own
    for name, _, _ in dataset.external or ():
        yield from _places(name, own, "HDF5_EXTFILE_PREFIX")
    for path, name in _virtual_sources(dataset):
        if (path.resolve(), name) in visited:
            continue
        visited.add((path.resolve(), name))
        yield path
        # Of the places that HDF5 tries, some may hold another kind of file.
        if not h5py.is_hdf5(path):
            continue
        with nullcontext(dataset.file) if path == own else open_file(str(path)) as handle:
            if isinstance(source := handle.get(name), h5py.Dataset):
                yield from _paths_behind(source, open_file, visited)


def _virtual_sources(dataset: h5py.Dataset) -> Iterator[tuple[Path, str]]:
    """Each file that HDF5 may read a source from, and the source's name in it."""
    own = Path(dataset.file.filename).absolute()
    for source in dataset.virtual_sources() if dataset.is_virtual else ():
        # A name with %b stands for a series of files, which ends at the first that is missing.
        is_series = "%b" in source.file_name
        for number in itertools.count() if is_series else [0]:
            file, name = (_numbered(text, number) for text in (source.file_name, source.dset_name))
            places = [own] if file == "." else _places(file, own, "HDF5_VDS_PREFIX")
            if not places and not is_series:
                # HDF5 would read it as fill values, without a word.
                raise InputError(f"{own}: {dataset.name} needs the lost file {file}")
            if not places:
                break
            yield from ((place, name) for place in places)


def _numbered(pattern: str, number: int) -> str:
    return "%".join(part.replace("%b", str(number)) for part in pattern.split("%%"))


def _places(name: str, own: Path, prefix_variable: str) -> list[Path]:
    """Those of the places in which HDF5 looks for a file that exist."""
    prefixes = os.environ.get(prefix_variable, "").replace("${ORIGIN}", f"{own.parent}/").split(":")
    folders = [Path(), own.parent, own.resolve().parent, *map(Path, prefixes)]
    names = [name, Path(name).name] if Path(name).is_absolute() else [name]
    places = dict.fromkeys((folder / tail).absolute() for folder in folders for tail in names)
    return [place for place in places if place.is_file()]
