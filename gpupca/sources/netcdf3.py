"""The variables of a classic or 64-bit-offset NetCDF file."""

import io
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gpupca.sources.direct import StridedReader
from gpupca.sources.reader import Catalog, FileStamp, Stored, plain_attrs, read_all, reading


def netcdf3_catalog(path: str) -> Catalog:
    """SciPy maps the file, which shows where each variable lies and fails if any is cut short.

    The netCDF library would read zeros past the end of a truncated file, and on one thread.
    """
    from scipy.io import netcdf_file

    class Mapped(netcdf_file):
        def __del__(self) -> None:
            """The map goes with its last view; SciPy would warn about views in a traceback."""

    with reading(path), Path(path).open("rb", buffering=io.DEFAULT_BUFFER_SIZE) as stream:
        file = FileStamp.of(path)
        try:
            handle = Mapped(stream, mmap=True)
        except TypeError as error:
            raise ValueError(error) from error
        start = handle._mm_buf.ctypes.data
        return Catalog(
            path,
            {_text(name): _stored(name, v, file, start) for name, v in handle.variables.items()},
            netcdf=True,
        )


def _stored(name: str, variable: Any, file: FileStamp, start: int) -> Stored:
    data = variable.data
    reader = StridedReader(file, data.ctypes.data - start, data.shape, data.strides, data.dtype)
    load = partial(read_all, reader) if data.size else partial(np.empty, data.shape, reader.dtype)
    dims = tuple(map(_text, variable.dimensions))
    attrs = plain_attrs(variable._attributes.items())
    return Stored(_text(name), dims, data.shape, reader.dtype, attrs, lambda: reader, load)


def _text(name: str) -> str:
    """Names are UTF-8, which SciPy takes for Latin-1."""
    return name.encode("latin1").decode(errors="replace")
