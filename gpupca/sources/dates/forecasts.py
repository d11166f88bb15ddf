"""Forecasts, whose samples are dated by their start plus their lead."""

import re
from dataclasses import replace

import numpy as np
import xarray as xr

from gpupca.sources.clock import Clock, Leads, holds_dates
from gpupca.sources.dates.time_units import MONTHS, SECONDS, are_years, unit_name
from gpupca.sources.roles import role_of
from gpupca.sources.sample_roles import is_start

AFTER = "lead_after"
"""The attribute, on the lead that dates the samples, that names their starts."""
VALID = "valid_time"


def leads_of(coords: dict[str, xr.Variable], sizes: dict[str, int]) -> Leads | None:
    """For each of one start's samples. `sizes` are of the sample dimensions, the starts first."""
    name = next((name for name, c in coords.items() if AFTER in c.attrs), None)
    if name is None:
        return None
    lead, others = coords[name], dict(list(sizes.items())[1:])
    if not set(lead.dims) <= set(others):
        return None
    leads = read_leads(name, lead)
    spread = xr.Variable(lead.dims, leads.amounts.reshape(lead.shape)).set_dims(others)
    return replace(leads, amounts=spread.values.reshape(-1))


def read_leads(name: str, lead: xr.Variable) -> Leads:
    values = lead.values.reshape(-1)
    if values.dtype.kind == "m":
        return Leads(values / np.timedelta64(1, "s"))
    if values.dtype.kind in "iuf":
        unit = unit_name(str(lead.attrs.get("units", "")))
        if re.fullmatch(r"forecast_?month|leadtime_month", name.lower()):
            # The Copernicus seasonal forecasts call the month of the start 1.
            return Leads(values - 1.0, in_months=True)
        if unit in MONTHS:
            return Leads(values.astype(float) * MONTHS[unit], in_months=True)
        if unit in SECONDS:
            return Leads(values.astype(float) * SECONDS[unit])
        if name.lower().endswith("hour"):
            return Leads(values.astype(float) * SECONDS["hours"])
    return Leads(np.full(len(values), np.nan))


def find_lead(coords: dict[str, xr.Variable], *dims: str) -> str | None:
    """The lead that lies on exactly these dimensions."""
    fitting = [n for n, c in coords.items() if c.dims == dims and role_of(n, c.attrs) == "lead"]
    return min(fitting, key=lambda name: name not in dims, default=None)


def find_start(coords: dict[str, xr.Variable], *dims: str) -> str | None:
    """The start that lies on exactly these dimensions. Beside a lead, a plain time is one too."""
    times = [n for n, c in coords.items() if c.dims == dims and holds_dates(c) and n != VALID]
    marked = [name for name in times if is_start(name, coords[name].attrs)]
    plain = [name for name in times if coords[name].attrs.get("standard_name") != "time"]
    return next(iter(marked + plain), None)


def add_valid_time(coords: dict[str, xr.Variable], dim: str) -> None:
    """Date the samples along `dim`, if they are one start's leads or one lead's starts."""
    along = [n for n, c in coords.items() if c.dims == (dim,) and holds_dates(c)]
    if VALID in coords or not all(is_start(name, coords[name].attrs) for name in along):
        return
    start, lead = find_start(coords), find_lead(coords, dim)
    if along:
        start, lead = along[0], lead or find_lead(coords)
    if start is None or lead is None:
        return
    starts, leads = Clock.of(coords[start].values.reshape(-1)), read_leads(lead, coords[lead])
    if starts.calendar and leads.known:
        values, amounts = np.broadcast_arrays(starts.values, leads.amounts)
        valid = Clock(values, starts.calendar).after(replace(leads, amounts=amounts))
        coords[VALID] = valid.coordinate((dim,))


def date_by_lead(coords: dict[str, xr.Variable], starts: Clock, time: str, lead: str) -> Clock:
    """Mark the coordinate that adds to the starts, which are returned, and add the valid times."""
    both = _dates_on(coords, {time, lead})
    # Forecasts may also be arranged by the time that they are for.
    if time == VALID or any(is_start(n, c.attrs) for n, c in both.items()):
        return starts
    name = find_lead(coords, lead) or lead
    coordinate = coords.get(name)
    if coordinate is None:
        return starts
    if both and not read_leads(name, coordinate).known:
        found = _leads_between(starts, next(iter(both.values())).transpose(time, lead))
        if found is not None:
            name, coordinate = "forecast_period", found
    coords[name] = coordinate.copy(deep=False)
    coords[name].attrs[AFTER] = time
    leads = read_leads(name, coordinate)
    starts = _dated_if_years(starts, leads)
    if not both and starts.calendar and leads.known:
        dates = replace(starts, leads=leads).valid
        coords[VALID] = dates.coordinate((time, lead), (len(starts), -1))
    return starts


def _dates_on(coords: dict[str, xr.Variable], dims: set[str]) -> dict[str, xr.Variable]:
    return {name: c for name, c in coords.items() if set(c.dims) == dims and holds_dates(c)}


def _dated_if_years(starts: Clock, leads: Leads) -> Clock:
    """climpred's starts may be whole years, and it takes them for January 1."""
    years = starts.values
    if starts.calendar or not leads.in_months or (years % 1).any() or not are_years(years):
        return starts
    return Clock.of_decimal_years(years, "proleptic_gregorian")


def _leads_between(starts: Clock, valid: xr.Variable) -> xr.Variable | None:
    """Leads that all starts share, from the valid times: in seconds, or else in months."""
    dates = Clock.of(valid.values.reshape(-1))
    if dates.calendar is None or starts.calendar is None:
        return None
    differences = {
        "seconds": dates.values.reshape(valid.shape) - starts.values[:, None],
        "months": dates.months.reshape(valid.shape) - starts.months[:, None],
    }
    for units, amounts in differences.items():
        if (amounts == amounts[0]).all():
            return xr.Variable(valid.dims[1], amounts[0], {"units": units})
    return None
