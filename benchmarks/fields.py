"""Synthetic climate fields, written once and kept.

Each is float32 with a mean near 288: 300 modes and white noise, with the spectrum, smoothness,
persistence and land of one of the real fields in `climates`.
"""

import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import netCDF4
import numpy as np

from benchmarks.climates import CLIMATES, Climate
from benchmarks.machine import THREADS

MODE_COUNT = 300


@dataclass(frozen=True)
class Spec:
    times: int
    lats: int
    lons: int
    compressed: bool = False
    chunks: tuple[int, int, int] | None = None
    """By default one map."""
    decay: float = 0
    """If given, the singular values fall as this power of their number, into noise of 0.5."""
    daily: bool = False
    seed: int = 0
    texture: str = ""
    """With "unordered" the modes' cells are shuffled. With "turbulent" there are no modes and no
    noise: every wave varies by itself, with a power that falls as its number to the -8/3.
    "rain" is that with its lower half dry and the rest skewed. With "cloudy" about 30% of each
    map is missing."""
    like: str = "sst-anomalies"

    @property
    def climate(self) -> Climate:
        return CLIMATES[self.like]

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.times, self.lats, self.lons

    @property
    def lat(self) -> np.ndarray:
        return (np.arange(self.lats) + 0.5) * 180 / self.lats - 90

    @property
    def name(self) -> str:
        return (
            "x".join(map(str, self.shape)) + f"-{self.like}-{self.decay}-{self.seed}{self.texture}"
        )

    @cached_property
    def land(self) -> np.ndarray:
        height = self._smooth(np.random.default_rng(99), 1, self.lons / 50)[0]
        return height > np.quantile(height, 1 - self.climate.land)

    def path(self, folder: Path, times: range | None = None) -> Path:
        """A NetCDF-4 file with the variable "sst": the whole record, or some times of it."""
        chunks = self.chunks or (1, self.lats, self.lons)
        part = f"-from{times.start:06}" if times else ""
        storage = "x".join(map(str, chunks)) + "z" * self.compressed + "d" * self.daily
        path = folder / f"{self.name}-{storage}{part}.nc"
        if not path.exists():
            self._write(path.with_suffix(".part"), times or range(self.times), chunks)
            path.with_suffix(".part").rename(path)
        return path

    def blocks(self, times: range, xp: Any = np) -> Iterator[Any]:
        """Some maps at a time, as rows."""
        patterns, series = map(xp.asarray, self._modes)
        land = xp.asarray(np.where(self.land.reshape(-1), np.nan, 288).astype(np.float32))
        step, white = max(1, 2**25 // land.size), 0.5 if self.decay else self.climate.white**0.5
        for start in range(times.start, times.stop, step):
            own = series[start : min(start + step, times.stop)]
            generator = xp.random.default_rng(self.seed * 10**7 + start)
            noise = generator.standard_normal((len(own), land.size), dtype=np.float32)
            turbulent = self.texture in ("turbulent", "rain")
            block = self._eddies(noise) if turbulent else own @ patterns + white * noise
            if self.texture == "rain":
                block = (block / block.std()).clip(0) ** 2 - 288
            if self.texture == "cloudy":
                clouds = generator.standard_normal(own.shape, dtype=np.float32) @ patterns
                block[clouds > 0.5 * len(patterns) ** 0.5] = np.nan
            block += land
            yield block

    def _eddies(self, noise: np.ndarray) -> np.ndarray:
        from scipy.fft import idctn

        wavenumbers = np.hypot(2 * np.arange(self.lats)[:, None], np.arange(self.lons))
        amplitudes = (1 + (wavenumbers / 4) ** 2).astype(np.float32) ** (-2 / 3)
        waves = noise.reshape(-1, self.lats, self.lons) * amplitudes
        return idctn(waves, axes=(1, 2), norm="forward").reshape(noise.shape) / 2

    @cached_property
    def _modes(self) -> tuple[np.ndarray, np.ndarray]:
        from scipy.signal import lfilter

        generator, climate = np.random.default_rng(self.seed), self.climate
        shocks = generator.standard_normal((self.times, MODE_COUNT))
        series = lfilter([1], [1, -climate.persistence], shocks, axis=0)
        series /= series.std()
        if self.decay:
            series *= np.arange(1, MODE_COUNT + 1) ** -self.decay
        else:
            series *= np.sqrt(climate.eigenvalues(MODE_COUNT))
        patterns = self._smooth(generator, MODE_COUNT, climate.length).reshape(MODE_COUNT, -1)
        if self.texture == "unordered":
            patterns = generator.permutation(patterns, axis=1)
        return patterns, series.astype(np.float32)

    def _smooth(self, generator: np.random.Generator, count: int, length: float) -> np.ndarray:
        """Random maps of unit variance, with a Gaussian correlation of that length in cells."""
        y, x = (_waves(size, length) for size in (self.lats, self.lons))
        maps = y @ generator.standard_normal((count, y.shape[1], x.shape[1]), np.float32) @ x.T
        maps /= np.sqrt(np.einsum("mij,mij->m", maps, maps) / maps[0].size)[:, None, None]
        return maps

    def _write(self, path: Path, times: range, chunks: tuple[int, int, int]) -> None:
        steps = np.array(times)
        axes = {
            "time": (steps if self.daily else 30 * steps + 15, "days since 1900-01-01"),
            "lat": (self.lat, "degrees_north"),
            "lon": (np.arange(self.lons) * 360 / self.lons, "degrees_east"),
        }
        chunks = (min(chunks[0], len(times)), *chunks[1:])
        with netCDF4.Dataset(path, "w") as file:
            for name, (values, units) in axes.items():
                file.createDimension(name, len(values))
                file.createVariable(name, "f8", name)[:] = values
                file[name].units = units
            file["time"].calendar = "noleap" if self.daily else "360_day"
            storage = {"zlib": self.compressed, "shuffle": self.compressed, "chunksizes": chunks}
            file.createVariable("sst", "f4", tuple(axes), fill_value=np.nan, **storage).units = "K"
        with h5py.File(path, "r+") as file, ThreadPoolExecutor(THREADS) as pool:
            for first, slab in self._slabs(times, chunks[0]):
                corners = [
                    (t, y, x)
                    for t in range(0, len(slab), chunks[0])
                    for y in range(0, self.lats, chunks[1])
                    for x in range(0, self.lons, chunks[2])
                ]
                encoded = pool.map(
                    lambda corner, slab=slab: self._encode(slab, corner, chunks), corners
                )
                for (t, y, x), chunk in zip(corners, encoded, strict=True):
                    file["sst"].id.write_direct_chunk((first + t, y, x), chunk)

    def _slabs(self, times: range, depth: int) -> Iterator[tuple[int, np.ndarray]]:
        """Runs of maps that start at a chunk's edge."""
        xp = _fastest_arrays()
        length = min(len(times), max(1, 2**25 // (self.lats * self.lons * depth)) * depth)
        slab, filled, first = np.empty((length, self.lats, self.lons), np.float32), 0, 0
        for block in self.blocks(times, xp):
            for row in block if xp is np else block.get():
                slab[filled] = row.reshape(self.lats, self.lons)
                filled += 1
                if filled == length or first + filled == len(times):
                    yield first, slab[:filled]
                    first, filled = first + filled, 0

    def _encode(self, slab: np.ndarray, corner: tuple[int, ...], chunks: tuple[int, ...]) -> Any:
        chunk = slab[tuple(slice(c, c + n) for c, n in zip(corner, chunks, strict=True))]
        if chunk.shape != chunks:
            chunk = np.pad(chunk, [(0, n - m) for n, m in zip(chunks, chunk.shape, strict=True)])
        raw = np.ascontiguousarray(chunk).reshape(-1).view(np.uint8)
        return zlib.compress(raw.reshape(-1, 4).T.tobytes(), 1) if self.compressed else raw.data


def _waves(size: int, length: float) -> np.ndarray:
    """Cosines along one axis, as columns, each with its amplitude. The weakest are left out."""
    wavenumbers = np.pi * np.arange(size) / size
    amplitudes = np.exp(-((wavenumbers * length) ** 2) / 4)
    waves = np.cos(np.outer(np.arange(size) + 0.5, wavenumbers)) * amplitudes
    return waves[:, amplitudes > 0.01].astype(np.float32)


def _fastest_arrays() -> Any:
    from gpupca.backend import select_device

    return select_device("auto").xp
