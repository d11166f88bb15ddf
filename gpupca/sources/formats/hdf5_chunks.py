"""Where the chunks of an HDF5 dataset lie, and how to decode the usual ones without HDF5."""

import math
from array import array
from typing import Any

import deflate
import h5py
import numpy as np

from gpupca.backend.budget import has_room
from gpupca.backend.cpu import Scratch
from gpupca.sources.reader import Box, contiguous_chunks, pieces, readable, whole_box

DEFLATE, SHUFFLE = h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE
SMALL_CHUNK_BYTES = 4 << 10
"""Below this, Python's cost for each chunk outweighs what working in parallel gains."""
BYTES_FOR_A_CHUNK = 200
"""While the index is made. Where that would break the budget, h5py finds each chunk itself."""
UNSHUFFLED_BYTES = 1 << 20
"""So much is unshuffled at once, which stays in cache."""


def filters_of(dataset: h5py.Dataset) -> list[int]:
    properties = dataset.id.get_create_plist()
    return [properties.get_filter(i)[0] for i in range(properties.get_nfilters())]


def holds_plain_numbers(dataset: h5py.Dataset) -> bool:
    """Whether the values are laid out as NumPy's, at the offsets that HDF5 reports."""
    return (
        dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype, logical=True)
        and readable(dataset.dtype).itemsize == dataset.dtype.itemsize
        and not dataset.file.userblock_size
        and not dataset.id.get_create_plist().get_external_count()
    )


def chunk_index(dataset: h5py.Dataset) -> np.ndarray | None:
    """The offset and size of each chunk, with size 0 for those that are left to h5py.

    None if all are left to h5py.
    """
    chunks, filters = dataset.chunks, filters_of(dataset)
    if not chunks or filters not in ([], [DEFLATE], [SHUFFLE, DEFLATE]):
        return None
    chunk_bytes = math.prod(chunks) * dataset.dtype.itemsize
    # HDF5 may list chunks at wrong places if the one unlimited axis is not the first.
    misplaced = dataset.maxshape.count(None) == 1 and dataset.maxshape[0] is not None
    if chunk_bytes < SMALL_CHUNK_BYTES or misplaced or not hasattr(dataset.id, "chunk_iter"):
        return None
    grid = [-(-size // chunk) for size, chunk in zip(dataset.shape, chunks, strict=True)]
    if not has_room(BYTES_FOR_A_CHUNK * math.prod(grid)):
        return None
    listed = array("Q")
    dataset.id.chunk_iter(
        lambda c: listed.extend((*c.chunk_offset, c.byte_offset, c.size, c.filter_mask))
    )
    table = np.asarray(listed).reshape(-1, len(chunks) + 3).view(np.int64)
    places, (offsets, sizes, skipped_filters) = table[:, :-3] // chunks, table[:, -3:].T
    if (table < 0).any() or (places >= grid).any():
        return None
    usual = (skipped_filters == 0) & (offsets + sizes <= dataset.file.id.get_filesize())
    if not filters:
        usual &= sizes == chunk_bytes
    index = np.zeros((*grid, 2), np.int64)
    index[tuple(places[usual].T)] = table[usual, -3:-1]
    return index


def inflate(
    packed: Any,
    stored: np.dtype,
    chunks: tuple[int, ...],
    shuffled: bool,
    inside: Box,
    out: np.ndarray,
    scratch: Scratch,
) -> None:
    """Write the part `inside` of a deflated chunk to `out`, or raise a DeflateError."""
    inflated = _inflated(packed, math.prod(chunks) * stored.itemsize)
    if not shuffled:
        out[...] = np.frombuffer(inflated, stored).reshape(chunks)[inside]
        return
    planes = np.frombuffer(inflated, np.uint8).reshape(stored.itemsize, *chunks)
    planes = planes[(slice(None), *inside)]
    if stored.isnative and out.flags.c_contiguous:
        _unshuffle(planes, out, scratch)
    else:
        out[...] = _unshuffle(planes, scratch("unshuffled", out.shape, stored), scratch)


def inflate_stack(packed: list[Any], shuffled: bool, out: np.ndarray, scratch: Scratch) -> None:
    """Write whole chunks of native numbers to the rows of `out`, or raise a DeflateError.

    Unshuffling small chunks one by one would take longer than inflating them, and hold the GIL.
    """
    joined = b"".join([_inflated(own, out[0].nbytes) for own in packed])
    if shuffled:
        planes = np.frombuffer(joined, np.uint8).reshape(len(out), out.itemsize, -1)
        _unshuffle(planes.swapaxes(0, 1), out, scratch)
    else:
        out[...] = np.frombuffer(joined, out.dtype).reshape(out.shape)


def _inflated(packed: Any, size: int) -> Any:
    # This verifies the stream's Adler-32 checksum.
    inflated = deflate.zlib_decompress(packed, size)
    if len(inflated) != size:
        raise deflate.DeflateError("the chunk is too short")
    return inflated


def _unshuffle(planes: np.ndarray, out: np.ndarray, scratch: Scratch) -> np.ndarray:
    """Undo HDF5's shuffle, which stores the first byte of every value, then the second..."""
    if len(planes) not in (2, 4, 8):
        places = out[..., None].view(np.uint8)
        for place, plane in enumerate(planes):
            places[..., place] = plane
    elif out.nbytes <= UNSHUFFLED_BYTES:
        _join_in_pairs(planes, out, scratch)
    else:
        sizes = contiguous_chunks(out.shape, UNSHUFFLED_BYTES // out.itemsize)
        for piece in pieces(whole_box(out.shape), sizes):
            _join_in_pairs(planes[:, *piece], out[piece], scratch)
    return out


def _join_in_pairs(parts: np.ndarray, out: np.ndarray, scratch: Scratch) -> None:
    """Pairs of bytes become words, and pairs of those longer ones, until they are the values.

    This arithmetic is vectorised, and strided copies are not.
    """
    while len(parts) > 1:
        word, shape = np.dtype(f"<u{2 * parts.itemsize}"), (len(parts) // 2, *out.shape)
        words = out.view(word)[None] if len(parts) == 2 else scratch(word.name, shape, word)
        words[...] = parts[1::2]
        words *= 256**parts.itemsize
        words |= parts[0::2]
        parts = words
