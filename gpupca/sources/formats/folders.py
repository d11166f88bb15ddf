"""The data files that a path, a glob or a folder stands for."""

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gpupca.errors import InputError
from gpupca.sources.formats.signatures import ARCHIVES, ZARR_MARKS, Format, format_of_file
from gpupca.sources.reader import reading

DATA_SUFFIXES = {".nc", ".nc4", ".cdf", ".netcdf", ".h5", ".hdf5", ".he5", ".zarr"}
DATA_SUFFIXES |= {".grib", ".grb", ".grib1", ".grb1", ".grib2", ".grb2"}
TIFF_SUFFIXES = {".tif", ".tiff"}
SIDECAR_SUFFIXES = {".idx", ".index", ".ovr", ".msk", ".xml"}
"""Indexes and previews that GRIB and GeoTIFF tools leave beside a file."""
COPY_ENDINGS = ("~", ".bak", ".old", ".orig", ".tmp", ".part", ".partial", ".crdownload")
"""Backups and unfinished downloads, which begin as data files do."""
DATA_FORMATS = (Format.NETCDF3, Format.CDF5, Format.HDF5, Format.GRIB)
NOTE_FORMATS = (Format.TEXT, Format.JSON, Format.XML, Format.HTML, Format.EMPTY)


def matches(pattern: str | os.PathLike[str]) -> list[str]:
    """The files, stores and folders that a path or a glob names."""
    path = Path(pattern).expanduser()
    if path.exists():
        return [str(path)]
    found = glob.glob(str(path), recursive=True)  # noqa: PTH207
    if not found and re.match(r"\w\w+:/", str(path)):
        # It is not repeated, since it may hold a password.
        raise InputError("a URL must be given as text: a Path drops one of its slashes")
    if not found:
        problem = "no file matches" if glob.has_magic(str(path)) else "no such file"
        raise InputError(f"{path}: {problem}")
    return in_natural_order(_without_notes([Path(match) for match in found]) or found)


def files_of(pattern: str | os.PathLike[str]) -> list[str]:
    """Files and Zarr stores."""
    files = []
    for match in matches(pattern):
        files += _data_files(Path(match)) if is_folder(Path(match)) else [match]
    return files


def members_of(pattern: str | os.PathLike[str]) -> list[str]:
    """One path for each member: a glob's matches, or what a folder holds.

    A few subfolders among many files are not members, but older runs and the like.
    """
    found = matches(pattern)
    folder = Path(found[0])
    if len(found) > 1 or not is_folder(folder) or folder != Path(pattern).expanduser():
        return found
    subfolders = [path for path in _visible(folder) if is_folder(path) and _recognised(path)]
    files = _recognised(folder)
    if len(subfolders) > len(files):
        return in_natural_order([*subfolders, *files])
    return _data_files(folder)


def is_folder(path: Path) -> bool:
    return path.is_dir() and not any((path / mark).exists() for mark in ZARR_MARKS)


def in_natural_order(paths: Iterable[str | Path]) -> list[str]:
    """With run2 before run10."""

    def key(path: str) -> list[Any]:
        return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", path))]

    return sorted(map(str, paths), key=key)


def _data_files(folder: Path) -> list[str]:
    if files := _recognised(folder):
        return in_natural_order(files)
    problem = f"{folder}: this folder holds no NetCDF, HDF5, Zarr, GRIB or GeoTIFF files"
    for path in _visible(folder):
        if (kind := _format_if_readable(path)) in ARCHIVES:
            raise InputError(f"{problem}; {path.name} is {kind.value}, so unpack it first")
    raise InputError(problem)


def _recognised(folder: Path) -> list[Path]:
    """A folder's data, by suffix or by content. TIFFs beside other data are taken for pictures."""
    paths = _visible(folder)
    data = [path for path in paths if path.suffix.lower() in DATA_SUFFIXES or _begins_as_data(path)]
    data = data or [path for path in paths if path.suffix.lower() in TIFF_SUFFIXES]
    return _with_namesakes(data, paths)


def _begins_as_data(path: Path) -> bool:
    """For names such as wrfout_d01_2000-01-01_00:00:00 and gfs.t00z.pgrb2.0p25.f003."""
    if path.name.lower().endswith(COPY_ENDINGS):
        return False
    # A second download, such as x.nc.1, of a file that is there.
    original = path.with_suffix("")
    if original.suffix.lower() in DATA_SUFFIXES and original.exists():
        return False
    if path.is_dir():
        return not is_folder(path)
    return _format_if_readable(path) in DATA_FORMATS


def _without_notes(paths: list[Path]) -> list[Path]:
    """A glob's matches, less READMEs, logs, checksums and indexes."""

    def is_note(path: Path) -> bool:
        suffix = path.suffix.lower()
        if suffix in DATA_SUFFIXES | TIFF_SUFFIXES:
            return False
        return suffix in SIDECAR_SUFFIXES or _format_if_readable(path) in NOTE_FORMATS

    return _with_namesakes([path for path in paths if not is_note(path)], paths)


def _with_namesakes(data: list[Path], paths: list[Path]) -> list[Path]:
    """Add the files whose names differ from the data's only in digits.

    Such a file is a damaged part of the record, which must be reported and not skipped.
    """
    patterns = {re.sub(r"\d", "0", path.name) for path in data}
    return [path for path in paths if re.sub(r"\d", "0", path.name) in patterns]


def _format_if_readable(path: Path) -> Format:
    """Pipes, broken links and other users' private files are never opened."""
    if path.is_file() and os.access(path, os.R_OK):
        return format_of_file(path)
    return Format.UNKNOWN


def _visible(folder: Path) -> list[Path]:
    with reading(str(folder)):
        return [path for path in folder.iterdir() if not path.name.startswith(".")]
