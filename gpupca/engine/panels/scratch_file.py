"""Arrays kept in a file that has no name, so that it is private and goes however the job ends."""

import os
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpupca.errors import OutputError
from gpupca.sources.formats.direct import read_into


class OnDisk(NamedTuple):
    position: int
    shape: tuple[int, ...]
    dtype: np.dtype


class ScratchFile:
    def __init__(self, folder: Path) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        except OSError as error:
            raise OutputError(
                f"cannot use the scratch folder {folder}: {error.strerror}"
            ) from error
        self.is_full, self._end, self._lock = False, 0, threading.Lock()

    def write(self, array: np.ndarray) -> OnDisk:
        """After an OSError the disk counts as full."""
        with self._lock:
            position, self._end = self._end, self._end + array.nbytes
        data, done = np.ascontiguousarray(array).reshape(-1).view(np.uint8), 0
        try:
            while done < len(data):
                done += os.pwrite(self._file.fileno(), data[done:].data, position + done)
        except OSError:
            self.is_full = True
            raise
        return OnDisk(position, array.shape, array.dtype)

    def read(self, stored: OnDisk, out: np.ndarray, first_row: int = 0) -> np.ndarray:
        read_into(self._file.fileno(), out, stored.position + first_row * out[:1].nbytes)
        return out

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()
