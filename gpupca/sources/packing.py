"""CF packing and missing values: from stored numbers to floats with NaN."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpupca.backend import Array, Device
from gpupca.errors import InputError

MARKS = ("_FillValue", "missing_value", "MissingValue")
LIMITS = frozenset({"valid_range", "valid_min", "valid_max"})
ATTRIBUTES = LIMITS | {"scale_factor", "add_offset", "_Unsigned", *MARKS}
NETCDF_FILLS = {
    "i1": -127,
    "u1": 255,
    "i2": -32767,
    "u2": 65535,
    "i4": -2147483647,
    "u4": 4294967295,
    "i8": -9223372036854775806,
    "u8": 18446744073709551614,
    "f4": 9.969209968386869e36,
    "f8": 9.969209968386869e36,
}
LEAST_PACKED_LIMIT = 1000
"""Packing uses most of an integer's range, so a smaller limit is in the data's units."""


def float_type(dtype: np.dtype) -> np.dtype:
    """The narrowest of NumPy's four BLAS types that holds the values."""
    wide = np.result_type(dtype, np.float32)
    if wide.kind == "c":
        return np.dtype(np.complex64 if wide.itemsize == 8 else np.complex128)
    return np.dtype(np.float32 if wide.itemsize == 4 else np.float64)


@dataclass(frozen=True)
class Packing:
    dtype: np.dtype
    """How the stored bytes are meant: `_Unsigned` changes it."""
    scale: float = 1.0
    offset: float = 0.0
    markers: tuple[Any, ...] = ()
    low: Any = None
    high: Any = None

    @classmethod
    def of(cls, dtype: np.dtype, attrs: dict[str, Any], default_fill: bool) -> "Packing":
        stored = dtype = dtype.newbyteorder("=")
        if ATTRIBUTES.isdisjoint(attrs):
            return cls(dtype, markers=tuple(_default_markers(stored) if default_fill else ()))
        if dtype.kind in "iu" and "_Unsigned" in attrs:
            kind = "u" if str(attrs["_Unsigned"]).lower() == "true" else "i"
            dtype = np.dtype(f"{kind}{dtype.itemsize}")
        scale = float(_numbers(attrs, "scale_factor", 1)[0])
        offset = float(_numbers(attrs, "add_offset", 0)[0])
        if not scale or not np.isfinite([scale, offset]).all():
            raise InputError(f"scale_factor {scale} and add_offset {offset} cannot unpack anything")
        markers = _markers(attrs, stored, dtype, default_fill)
        low, high = _valid_range(attrs, stored, dtype, scale, offset)
        return cls(dtype, scale, offset, markers, low, high)

    @cached_property
    def changes_nothing(self) -> bool:
        return self == Packing(self.dtype)

    def missing(self, raw: Array) -> Array | None:
        """Where values are marked as missing, NaN aside. None if no marks are declared."""
        tests = [raw == marker for marker in self.markers]
        tests += [] if self.low is None else [raw < self.low]
        tests += [] if self.high is None else [raw > self.high]
        for test in tests[1:]:
            tests[0] |= test
        return tests[0] if tests else None

    def unpack(self, device: Device, raw: Array, out: Array, base: float = 0.0) -> Array:
        """Write the values less `base` to `out`, which may be `raw` itself.

        Leaving a large offset out keeps float32 accurate.
        """
        missing = self.missing(raw)
        if out is not raw:
            out[...] = raw
        if self.scale != 1:
            out *= self.scale
        if self.offset != base:
            out += self.offset - base
        if missing is not None:
            device.mark_missing(out, missing)
        return out


def fill_marker(dtype: np.dtype, attrs: dict[str, Any]) -> Any:
    """The stored number that `_FillValue` means, or None."""
    if "_FillValue" not in attrs:
        return None
    value = _numbers(attrs, "_FillValue")[0]
    if dtype.kind == "f" and np.isnan(value):
        return dtype.type(np.nan)
    return _as_stored(value, dtype, dtype)


def _markers(
    attrs: dict[str, Any], stored: np.dtype, dtype: np.dtype, default_fill: bool
) -> tuple[Any, ...]:
    """The stored numbers that mean "missing"."""
    names = [name for name in MARKS if name in attrs]
    markers: list[Any] = [value for name in names for value in _numbers(attrs, name)]
    if default_fill and "_FillValue" not in attrs and stored == dtype:
        markers += _default_markers(stored)
    raw = {m for marker in markers if (m := _as_stored(marker, stored, dtype)) is not None}
    return tuple(sorted(raw, key=str))


def _default_markers(stored: np.dtype) -> list[Any]:
    code = stored.str[1:]
    # Bytes have too few values to spare one, as netCDF's own guide says.
    if code not in NETCDF_FILLS or stored.itemsize == 1:
        return []
    return [stored.type(NETCDF_FILLS[code])]


def _numbers(attrs: dict[str, Any], name: str, default: Any = np.nan) -> np.ndarray:
    value = attrs.get(name, default)
    if not isinstance(value, str):
        return np.atleast_1d(value)
    try:
        return np.array(value.replace(",", " ").split() or [default], float)
    except ValueError:
        if name in ("scale_factor", "add_offset"):
            raise InputError(f"the attribute {name} is {value!r}, not a number") from None
        return np.atleast_1d(default)


def _as_stored(value: Any, stored: np.dtype, dtype: np.dtype) -> Any:
    """The stored number that an attribute means, or None if no stored number equals it."""
    if dtype.kind == "b" or np.isnan(value):
        return None
    if dtype.kind in "fc":
        with np.errstate(over="ignore"):
            number = dtype.type(value)
        return number if np.isfinite(number) or np.isinf(value) else None
    for kind in (dtype, stored):
        if np.iinfo(kind).min <= value <= np.iinfo(kind).max and value == int(value):
            return kind.type(value).view(dtype)
    return None


def _valid_range(
    attrs: dict[str, Any], stored: np.dtype, dtype: np.dtype, scale: float, offset: float
) -> tuple[Any, Any]:
    """The lowest and highest valid stored number, each None if there is no limit."""
    if LIMITS.isdisjoint(attrs):
        return None, None
    pair: Any = _numbers(attrs, "valid_range")
    if len(pair) != 2:
        pair = _numbers(attrs, "valid_min")[0], _numbers(attrs, "valid_max")[0]
    given = [limit for limit in pair if np.isfinite(limit)]
    if not given or dtype.kind in "bc":
        return None, None
    if dtype.kind in "iu":
        return _integer_range(pair, given, stored, dtype, scale, offset)
    if len(given) == 2 and given[0] >= given[1]:
        return None, None
    if _surrounds_offset(given, offset):
        pair = np.sort((np.array(pair, float) - offset) / scale)
    return _as_stored(pair[0], stored, dtype), _as_stored(pair[1], stored, dtype)


def _integer_range(
    pair: Any, given: list[Any], stored: np.dtype, dtype: np.dtype, scale: float, offset: float
) -> tuple[Any, Any]:
    limits = np.array(
        [limit.view(dtype) if limit.dtype == stored else limit for limit in pair], float
    )
    if limits[0] >= limits[1]:
        return None, None
    least, greatest = np.iinfo(dtype).min, np.iinfo(dtype).max
    if given[0].dtype != stored and _in_unpacked_units(given, dtype, scale, offset):
        limits = (limits - offset) / scale
        if scale < 0:
            limits = limits[::-1]
        # Half a step of slack: a value on the limit was rounded when it was packed.
        limits += (-0.5, 0.5)
    low, high = np.ceil(limits[0]), np.floor(limits[1])
    return (
        dtype.type(min(low, greatest)) if low > least else None,
        dtype.type(max(high, least)) if high < greatest else None,
    )


def _in_unpacked_units(limits: list[Any], dtype: np.dtype, scale: float, offset: float) -> bool:
    """CF wants a range in packed units and the packed type. Many files give another type."""
    least, greatest = np.iinfo(dtype).min, np.iinfo(dtype).max
    if not all(least <= limit <= greatest and limit == int(limit) for limit in limits):
        return True
    low, high = np.sort(np.array([least, greatest], float) * scale + offset)
    slack = 0.01 * (high - low)
    fits_unpacked = all(low - slack <= limit <= high + slack for limit in limits)
    if limits[0].dtype.kind in "iu":
        # The netCDF library takes integers of any width as packed.
        return fits_unpacked and _surrounds_offset(limits, offset)
    return fits_unpacked or max(map(abs, limits)) < LEAST_PACKED_LIMIT


def _surrounds_offset(limits: list[Any], offset: float) -> bool:
    """Packed values lie around 0, and unpacked ones around the offset."""
    return len(limits) == 2 and limits[0] <= offset <= limits[1] and not limits[0] <= 0 <= limits[1]
