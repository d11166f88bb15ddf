"""What a file is, told from its first bytes, since names mislead."""

import re
from enum import Enum
from pathlib import Path

from gpupca.errors import InputError
from gpupca.sources.reader import reading

HEAD_BYTES = 4096
"""Enough to get past a GRIB bulletin's header and the usual HDF5 user blocks."""
HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
ZARR_MARKS = ("zarr.json", ".zgroup", ".zmetadata", ".zarray")
"""A folder with one of these files is a Zarr store."""


class Format(Enum):
    """The values are how messages name them."""

    NETCDF3 = "a NetCDF-3 file"
    CDF5 = "a NetCDF-3 file with 64-bit data"
    HDF5 = "a NetCDF-4 or HDF5 file"
    ZARR = "a Zarr store"
    NPY = "a NumPy .npy file"
    GRIB = "a GRIB file"
    TIFF = "a TIFF file"
    JSON = "JSON text"
    ZIP = "a zip archive"
    TAR = "a tar archive"
    GZIP = "a gzip archive"
    BZIP2 = "a bzip2 archive"
    XZ = "an xz archive"
    HDF4 = "an HDF4 file"
    HTML = "an HTML page"
    XML = "an XML document"
    LFS = "a Git LFS pointer"
    TEXT = "text"
    EMPTY = "empty"
    UNKNOWN = "of an unknown format"


TEXT_START = rb"(?:\xef\xbb\xbf)?\s*"
SIGNATURES = {
    Format.NETCDF3: rb"CDF[\x01\x02]",
    Format.CDF5: rb"CDF\x05",
    Format.NPY: rb"\x93NUMPY",
    Format.TAR: rb".{257}ustar",
    Format.ZIP: rb"PK(?:\x03\x04|\x05\x06)",
    Format.GZIP: rb"\x1f\x8b",
    Format.BZIP2: rb"BZh\d",
    Format.XZ: rb"\xfd7zXZ",
    Format.HDF4: rb"\x0e\x03\x13\x01",
    Format.TIFF: rb"II[*+]\x00|MM\x00[*+]",
    Format.HDF5: rb"(?:|.{512}|.{1024}|.{2048})" + HDF5_SIGNATURE,
    # The eighth byte is the edition, which tells a message from the word in a README.
    Format.GRIB: rb".{0,1024}?GRIB.{3}[\x01\x02]",
    Format.HTML: TEXT_START + rb"(?=<).*?(?i:<!doctype html|<html|<head|<body)",
    Format.XML: TEXT_START + rb"<",
    Format.JSON: TEXT_START + rb"\{",
    Format.LFS: rb"version https://git-lfs",
    Format.EMPTY: rb"\Z",
    Format.TEXT: rb"[^\x00-\x06]*\Z",
}
"""The first that matches counts: an archive may hold any of the later ones."""

ARCHIVES = (Format.ZIP, Format.TAR, Format.GZIP, Format.BZIP2, Format.XZ)
FAILED_DOWNLOAD = "a server may have sent an error or a login page in its place"
ADVICE = {
    **dict.fromkeys(ARCHIVES, "unpack it first"),
    **dict.fromkeys((Format.HTML, Format.XML, Format.JSON), FAILED_DOWNLOAD),
    Format.LFS: "fetch the file with git lfs pull",
    Format.HDF4: "convert it first, as h4tonccf does",
}


def format_of_bytes(head: bytes) -> Format:
    for kind, signature in SIGNATURES.items():
        if re.match(signature, head[:HEAD_BYTES], re.DOTALL):
            return kind
    return Format.UNKNOWN


def format_of_file(path: str | Path) -> Format:
    if Path(path).is_dir():
        return Format.ZARR
    with reading(str(path)), Path(path).open("rb") as stream:
        kind = format_of_bytes(stream.read(HEAD_BYTES))
    if kind in (Format.UNKNOWN, Format.TEXT, Format.XML, Format.JSON):
        import h5py

        # HDF5 may follow a user block of any length and content.
        if h5py.is_hdf5(path):
            return Format.HDF5
    return kind


def not_data(origin: str, kind: Format) -> InputError:
    """The error for a file that nothing opens."""
    if kind is Format.EMPTY:
        return InputError(f"{origin}: the file is empty")
    if kind in ADVICE:
        return InputError(f"{origin}: this is {kind.value}, not a NetCDF file; {ADVICE[kind]}")
    return InputError(
        f"{origin}: this is not a NetCDF or HDF5 file, and no installed xarray backend opens it"
    )
