"""A checksum of a whole result file, kept in a few bytes after the end of its HDF5 content.

HDF5's own checksums leave out its chunk indexes and its heap of strings, pass a chunk of zeros, and
come too late: the netCDF library may hang or crash on a damaged file. This one is verified before
any library sees the file. HDF5 ignores bytes after its end, and cuts them off when a tool edits
the file, so an edited result is not taken for a damaged one.
"""

import os
from pathlib import Path
from typing import BinaryIO

import deflate

from gpupca.errors import InputError
from gpupca.output import PathLike

LABEL = b"\ngpupca CRC-32 "
SEAL_BYTES = len(LABEL) + 8
END_ADDRESS_AT = {0: 40, 1: 44, 2: 28, 3: 28}
"""Where each version of HDF5's superblock says how long the content is."""
BLOCK_BYTES = 1 << 20


def seal(path: Path) -> None:
    with path.open("r+b") as stream:
        stream.write(_seal_of(stream, path.stat().st_size))


def verify(stream: BinaryIO, path: PathLike) -> None:
    """Refuse a sealed file of which any byte has changed. Files without a seal pass."""
    length = os.fstat(stream.fileno()).st_size - SEAL_BYTES
    if length <= 0:
        return
    stream.seek(length)
    found = stream.read()
    sealed = found.startswith(LABEL) or _content_length(stream) == length
    if sealed and found != _seal_of(stream, length):
        raise InputError(f"{path}: the result is damaged: the file does not match its checksum")


def _seal_of(stream: BinaryIO, length: int) -> bytes:
    stream.seek(0)
    checksum = 0
    for start in range(0, length, BLOCK_BYTES):
        checksum = deflate.crc32(stream.read(min(BLOCK_BYTES, length - start)), checksum)
    return LABEL + b"%08x" % checksum


def _content_length(stream: BinaryIO) -> int | None:
    """Tells a seal that is itself damaged from none."""
    stream.seek(0)
    superblock = stream.read(64)
    if not superblock.startswith(b"\x89HDF") or superblock[8] not in END_ADDRESS_AT:
        return None
    start = END_ADDRESS_AT[superblock[8]]
    return int.from_bytes(superblock[start : start + 8], "little")
