"""Reads at known offsets."""

import numpy as np

from gpupca.backend import CPU
from gpupca.sources.formats import direct
from gpupca.sources.reader import FileStamp


def test_a_few_cells_of_a_long_record_take_a_few_reads(tmp_path, monkeypatch):
    values = np.random.default_rng(0).random((2, 60_000, 3, 4), "f4")
    values.tofile(tmp_path / "x")
    file = FileStamp.of(tmp_path / "x")
    reader = direct.StridedReader(file, 0, values.shape, values.strides, values.dtype)
    sizes, read_into = [], direct.read_into

    def counted(descriptor, buffer, offset):
        sizes.append(buffer.nbytes)
        read_into(descriptor, buffer, offset)

    monkeypatch.setattr(direct, "read_into", counted)
    box = slice(0, 2), slice(7, 59_990), slice(1, 2), slice(2, 4)
    np.testing.assert_array_equal(reader.read(box, CPU.scratch()), values[box])
    assert len(sizes) < 10 and max(sizes) <= direct.SPAN_BYTES
