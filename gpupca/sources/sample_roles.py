"""The names and units that mark a dimension as one of samples."""

import numpy as np

NAMES = {
    "time": r"t|(valid_|ocean_|x)?times?(_?(step|counter|\d+))?|dates?|datetime|years?|samples?",
    "member": r"members?(_id)?|realizations?|realisations?|ens|ensemble(_member)?|number|expver",
}
STANDARD_NAMES = {"time": "time", "realization": "member"}


def role_of_units(units: str, dtype: np.dtype | None) -> str | None:
    """`units` are in lower case."""
    if " since " in units or (dtype is not None and dtype.kind == "M"):
        return "time"
    return None
