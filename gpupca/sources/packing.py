"""CF packing and missing values: from stored numbers to floats with NaN."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpupca.backend import Array, Device
from gpupca.errors import InputError

ATTRIBUTES = frozenset(
    {"scale_factor", "add_offset", "_FillValue", "missing_value", "MissingValue", "_Unsigned"}
    | {"valid_range", "valid_min", "valid_max"}
)
DEFAULT_FILLS = {
    "i2": -32767,
    "u2": 65535,
    "i4": -2147483647,
    "u4": 4294967295,
    "i8": -9223372036854775806,
    "u8": 18446744073709551614,
    "f4": 9.969209968386869e36,
    "f8": 9.969209968386869e36,
}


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
        if dtype.kind in "iu" and "_Unsigned" in attrs:
            kind = "u" if str(attrs["_Unsigned"]).lower() == "true" else "i"
            dtype = np.dtype(f"{kind}{dtype.itemsize}")
        scale = float(_numbers(attrs, "scale_factor", 1)[0])
        offset = float(_numbers(attrs, "add_offset", 0)[0])
        if not scale or not np.isfinite([scale, offset]).all():
            raise InputError(f"scale_factor {scale} and add_offset {offset} cannot unpack anything")
        names = [name for name in ("_FillValue", "missing_value", "MissingValue") if name in attrs]
        markers: list[Any] = [value for name in names for value in _numbers(attrs, name)]
        if default_fill and "_FillValue" not in attrs and stored.str[1:] in DEFAULT_FILLS:
            markers += [stored.type(DEFAULT_FILLS[stored.str[1:]])] if stored == dtype else []
        raw = {m for marker in markers if (m := _as_stored(marker, stored, dtype)) is not None}
        low, high = _valid_range(attrs, stored, dtype, scale, offset)
        return cls(dtype, scale, offset, tuple(sorted(raw, key=str)), low, high)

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
    pair: Any = _numbers(attrs, "valid_range")
    if len(pair) != 2:
        pair = _numbers(attrs, "valid_min")[0], _numbers(attrs, "valid_max")[0]
    given = [limit for limit in pair if np.isfinite(limit)]
    if not given or dtype.kind in "bc":
        return None, None
    if dtype.kind == "f":
        if (
            offset
            and len(given) == 2
            and given[0] <= offset <= given[1]
            and not given[0] <= 0 <= given[1]
        ):
            # Packed values lie around 0 and unpacked ones around the offset.
            pair = np.sort((np.array(pair, float) - offset) / scale)
        low, high = (_as_stored(limit, stored, dtype) for limit in pair)
        return (None, None) if len(given) == 2 and given[0] >= given[1] else (low, high)
    limits = np.array(
        [limit.view(dtype) if limit.dtype == stored else limit for limit in pair], float
    )
    if limits[0] >= limits[1]:
        return None, None
    extremes = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], float)
    if _in_unpacked_units(given, stored, extremes, np.sort(extremes * scale + offset)):
        # Half a step of slack: a value on the limit was rounded when it was packed.
        limits = ((limits - offset) / scale)[:: 1 if scale > 0 else -1] + np.array([-0.5, 0.5])
    low, high = np.ceil(limits[0]), np.floor(limits[1])
    return (
        dtype.type(min(low, extremes[1])) if low > extremes[0] else None,
        dtype.type(max(high, extremes[0])) if high < extremes[1] else None,
    )


def _in_unpacked_units(
    limits: list[Any], stored: np.dtype, packed: np.ndarray, unpacked: np.ndarray
) -> bool:
    """CF wants a range in packed units and the packed type. Many files give it unpacked."""
    if limits[0].dtype == stored:
        return False
    slack = 0.01 * (unpacked[1] - unpacked[0])
    if all(unpacked[0] - slack <= limit <= unpacked[1] + slack for limit in limits):
        return True
    could_be_packed = all(packed[0] <= v <= packed[1] and v == int(v) for v in limits)
    looks_packed = limits[0].dtype.kind in "iu" or max(abs(float(v)) for v in limits) >= 1000
    return not (could_be_packed and looks_packed)
