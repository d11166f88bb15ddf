"""The names and units that mark a dimension as one of samples."""

import re
from typing import Any

STARTS = r"(init(ial)?|start)(_?(time|date))?|sdate|reftime|forecast_reference_time"
NAMES = {
    "time": r"t|(valid_|ocean_|x)?times?(_?(step|counter|centered|instant|\d+))?|dates?|datetime"
    rf"|years?|samples?|{STARTS}",
    "lead": r"steps?|leads?|lead_?time(_hour|_month)?|forecast_?(period|hour|month)"
    r"|prediction_timedelta",
    "member": r"members?(_id)?|realizations?|realisations?|ens|ensemble(_member)?|number|expver"
    r"|models?|source_id|runs?",
}
STANDARD_NAMES = {"time": "time", "forecast_period": "lead", "realization": "member"}
SINCE = re.compile(r"\s+(?:since|after|from)\s+(?=-?\d)", re.IGNORECASE)
"""What parts a unit of time from its origin, as UDUNITS lets it be written."""


def is_start(name: str, attrs: dict[str, Any]) -> bool:
    """Whether a time says when a forecast began, and not what it is for."""
    marked = attrs.get("standard_name") == "forecast_reference_time"
    return marked or bool(re.fullmatch(STARTS, name.lower()))
