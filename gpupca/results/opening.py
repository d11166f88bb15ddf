"""From a path to a saved result's Reader, or else to an error that says what the file is."""

import re
from pathlib import Path

import numpy as np

from gpupca.backend.budget import require_room_to_load
from gpupca.errors import InputError
from gpupca.output import PathLike
from gpupca.results import checksum
from gpupca.results.archive import FORMAT, Reader
from gpupca.results.netcdf import load_netcdf
from gpupca.sources.reader import reading
from gpupca.sources.xarray_imports import postpone_array_libraries

LOADING_COPIES = 2
"""Of a file's arrays: as they are read, with their missing values marked, and put together."""
AMPLE_COPIES, AMPLE_BYTES, AMPLE_BYTES_FOR_A_TIME = 4, 700_000_000, 2000
"""Enough for any command on a result: its maps, a figure, and dates as Python objects."""

USE_ORIGINAL = "use the result that it was made from"
PLAIN_FILES = {
    "gaps filled": (
        "the filled field that fill wrote",
        "make a result with gpupca eof on the field with its gaps, or with fill(...).result.save",
    ),
    "reconstructed": ("the field that reconstruct wrote", USE_ORIGINAL),
    "predicted": ("the prediction that pc_regression wrote", USE_ORIGINAL),
    "projected": ("the PCs that project wrote", USE_ORIGINAL),
    "maps": ("the maps that gpupca maps wrote", USE_ORIGINAL),
}
"""The outputs that are not results, by how their history ends: what each is, and what to do."""


def read_archive(path: PathLike) -> Reader:
    from gpupca.sources.formats.hdf5_readers import open_hdf5

    postpone_array_libraries()
    if Path(path).is_dir():
        raise InputError(f"{path} is a folder, not a result that gpupca saved")
    with reading(str(path)), Path(path).open("rb") as stream:
        signature, version, history = stream.read(4), None, ""
        checksum.verify(stream, path)
        if signature == b"\x89HDF":
            with open_hdf5(str(path)) as handle:
                version, history = handle.attrs.get("gpupca_format"), handle.attrs.get("history")
                longest = max(
                    (max(getattr(v, "shape", None) or [0]) for v in handle.values()), default=0
                )
        if version is None:
            raise InputError(_not_a_result(path, signature, str(history)))
        if int(np.ravel(version)[0]) > FORMAT:
            raise InputError(
                f"{path} has the format {np.ravel(version)[0]}: upgrade gpupca to read it"
            )
        size = LOADING_COPIES * Path(path).stat().st_size
        ample = AMPLE_COPIES * size + AMPLE_BYTES + AMPLE_BYTES_FOR_A_TIME * longest
        require_room_to_load(size, f"{path}: the result", ample)
        return Reader(load_netcdf(path))


def _not_a_result(path: PathLike, signature: bytes, history: str) -> str:
    if not signature.startswith((b"\x89HDF", b"CDF")):
        return f"{path} is not a result that gpupca saved, which would be a NetCDF file"
    for mark, (content, advice) in PLAIN_FILES.items():
        if re.search(rf"gpupca \S+, {mark}", history):
            return f"{path} holds {content}, and is not a result: open it with xarray, or {advice}"
    return f"{path} holds data, and is not a result that gpupca saved: make one with gpupca eof"
