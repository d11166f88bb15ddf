"""Brings a dataset into line with the CF conventions, and undoes that when it is read back.

Coordinates arrive as the input had them. An attribute that CF would refuse is kept as `input_NAME`.
"""

import re
from typing import Any

import numpy as np
import xarray as xr

from gpupca.sources.roles import role_of
from gpupca.sources.units import cf_spelling, conversion

CONVENTIONS = "CF-1.8"
GEOGRAPHIC = {"lat": ("latitude", "degrees_north"), "lon": ("longitude", "degrees_east")}
OUT_OF_DATE = (
    *("actual_range", "valid_range", "valid_min", "valid_max"),
    *("formula_terms", "computed_standard_name", "climatology", "compress"),
    *("ancillary_variables", "cell_measures", "cell_methods", "grid_mapping"),
)
"""On a coordinate, these speak of values before a selection, or of variables left behind."""
INHERITED = ("units", "standard_name", "axis", "positive", "calendar", "long_name")
"""Bounds take these from their coordinate, and should not repeat them."""
EXACT_INTEGERS = {"int32": 2**31 - 1, "float64": 2**53}
"""The types that CF 1.8 allows, and below what size they hold every integer."""
LEGAL_NAME = re.compile(r"[A-Za-z]\w*", re.ASCII)

Changes = dict[str, Any]
"""For each attribute, its new value, or None to take it away."""
Record = dict[str, dict[str, Any]]
"""For each variable, what `restore` needs. JSON can hold it."""


def conform(dataset: xr.Dataset, only_add: bool = False) -> tuple[xr.Dataset, Record]:
    """`only_add` is for a field that stands in for the input, and keeps all its attributes."""
    dataset = dataset.copy()
    dataset.attrs["Conventions"] = CONVENTIONS
    dataset.attrs.setdefault("title", "Output of gpupca")
    variables = {str(name): variable for name, variable in dataset.variables.items()}
    parents = {v.attrs["bounds"]: name for name, v in variables.items() if "bounds" in v.attrs}
    record: Record = {}
    rewritten = {}
    # Bounds come last, since they follow their coordinates.
    for name in sorted(variables, key=parents.__contains__):
        variable = variables[name]
        if name in parents:
            changes = _bounds_changes(variable, variables[parents[name]])
            radians = record[parents[name]]["radians"]
        elif name in dataset.coords:
            changes = _coordinate_changes(name, variable)
            radians = _in_radians(variable) and changes.get("units", "").startswith("degrees_")
        else:
            changes, radians = _general_changes(name, variable), False
        if only_add:
            changes = {key: value for key, value in changes.items() if key not in variable.attrs}
            radians = False
        record[name] = {"attrs": _apply(changes, variable.attrs), "radians": radians}
        if (stored := _stored_values(variable, radians)) is not None:
            record[name]["dtype"] = variable.dtype.name
            rewritten[name] = xr.Variable(variable.dims, stored, variable.attrs, variable.encoding)
    dataset.update(rewritten)
    return dataset, {name: entry for name, entry in record.items() if any(entry.values())}


def restore(dataset: xr.Dataset, record: Record) -> xr.Dataset:
    rewritten = {}
    for name in record.keys() & dataset.variables.keys():
        variable, entry = dataset.variables[name], record[name]
        for key, kept_as in entry["attrs"].items():
            variable.attrs.pop(key, None)
            if kept_as in variable.attrs:
                variable.attrs[key] = variable.attrs.pop(kept_as)
        if "dtype" in entry:
            values = np.radians(variable.values) if entry["radians"] else variable.values
            rewritten[name] = xr.Variable(
                variable.dims, values.astype(entry["dtype"]), variable.attrs
            )
    dataset.update(rewritten)
    return dataset


def _apply(changes: Changes, attrs: dict[Any, Any]) -> dict[str, str | None]:
    """Returns, for each attribute that changed, the name that its old value now has."""
    kept_as: dict[str, str | None] = {}
    for key, value in changes.items():
        if key not in attrs and value is None:
            continue
        if isinstance(attrs.get(key), str) and attrs[key] == value:
            continue
        kept_as[key] = None
        if key in attrs:
            aside = "input_" + re.sub(r"\W", "_", key, flags=re.ASCII).lstrip("_")
            while aside in attrs:
                aside += "_"
            attrs[aside], kept_as[key] = attrs.pop(key), aside
        if value is not None:
            attrs[key] = value
    return kept_as


def _general_changes(name: str, variable: xr.Variable) -> Changes:
    attrs = variable.attrs
    changes: Changes = {key: None for key in attrs if not LEGAL_NAME.fullmatch(key)}
    if not str(attrs.get("long_name", "")).strip():
        changes["long_name"] = str(attrs.get("standard_name") or name).replace("_", " ")
    if not re.fullmatch(r"[a-z][a-z0-9_]*", str(attrs.get("standard_name", "none"))):
        changes["standard_name"] = None
    if not is_dated(variable) and variable.dtype.kind != "m":
        # xarray gives dates and durations their units as it writes them.
        changes["units"] = cf_spelling(str(attrs.get("units", ""))) or "1"
    return changes


def _coordinate_changes(name: str, variable: xr.Variable) -> Changes:
    attrs = variable.attrs
    changes = _general_changes(name, variable) | dict.fromkeys(OUT_OF_DATE)
    if "formula_terms" in attrs:
        changes["standard_name"] = None
    if "axis" in attrs:
        axis = str(attrs["axis"]).upper()
        changes["axis"] = axis if axis in ("X", "Y", "Z", "T") else None
    if is_dated(variable):
        if variable.dims == (name,) or "standard_name" not in attrs:
            changes["standard_name"] = attrs.get("standard_name", "time")
    elif variable.dtype.kind in "iuf":
        changes |= _role_changes(name, variable, str(changes["units"]))
    return changes


def _role_changes(name: str, variable: xr.Variable, units: str) -> Changes:
    attrs = variable.attrs
    role = role_of(name, attrs)
    angle = re.match(r"(?i)deg|rad|°|$", str(attrs.get("units", "")))
    if role in GEOGRAPHIC and angle:
        standard_name, units = GEOGRAPHIC[role]
        long_name = attrs.get("long_name") or standard_name
        return {"standard_name": standard_name, "units": units, "long_name": long_name}
    if role == "time":
        # CF's time axis must have dates.
        return {"standard_name": None, "axis": None}
    if role == "level":
        return _level_changes(name, attrs, units)
    axis = str(attrs.get("axis")).lower()
    if axis not in ("x", "y") or "standard_name" in attrs:
        return {}
    # Left as it is, this axis would be taken for a longitude or a latitude.
    if conversion(units, "m"):
        return {"standard_name": f"projection_{axis}_coordinate"}
    return {"axis": None}


def _level_changes(name: str, attrs: dict[Any, Any], units: str) -> Changes:
    changes: Changes = {}
    pressure = conversion(units, "Pa") is not None
    if "standard_name" not in attrs:
        if pressure:
            # Oceanographers alone count in decibars.
            changes["standard_name"] = "sea_water_pressure" if units[0] == "d" else "air_pressure"
        elif name in ("depth", "height", "altitude") and conversion(units, "m"):
            changes["standard_name"] = name
    stated = str(attrs.get("positive")).lower()
    if stated in ("up", "down"):
        changes["positive"] = stated
    elif pressure or "depth" in f"{name} {attrs.get('standard_name')}".lower():
        changes["positive"] = "down"
    else:
        changes["positive"] = "up"
    return changes


def _bounds_changes(bounds: xr.Variable, parent: xr.Variable) -> Changes:
    changes: Changes = {key: None for key in bounds.attrs if not LEGAL_NAME.fullmatch(key)}
    changes |= dict.fromkeys(INHERITED + OUT_OF_DATE)
    return changes | {"long_name": parent.attrs["long_name"]}


def _stored_values(variable: xr.Variable, radians: bool) -> np.ndarray | None:
    """Other values than the variable's, if CF needs them: it has no radians, nor wide integers."""
    if radians:
        return np.degrees(variable.values.astype(float))
    if variable.dtype.kind == "u" or variable.dtype == np.int64:
        values = variable.values
        largest = max(-int(values.min(initial=0)), int(values.max(initial=0)))
        for dtype, limit in EXACT_INTEGERS.items():
            if largest < limit:
                return values.astype(dtype)
    return None


def _in_radians(variable: xr.Variable) -> bool:
    return str(variable.attrs.get("units", "")).lower().startswith("rad")


def is_dated(variable: xr.Variable) -> bool:
    """Whether it holds dates, or their numbers as a file has them."""
    if "calendar" in variable.attrs and " since " in str(variable.attrs.get("units")):
        return True
    if variable.dtype.kind == "O" and variable.size:
        return hasattr(variable.values.flat[0], "calendar")
    return variable.dtype.kind == "M"
