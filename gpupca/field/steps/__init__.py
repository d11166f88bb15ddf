"""The steps that a user can ask for. Importing one's module lets saved results name it."""

from gpupca.field.steps.base import Record, Step, removed_terms, without_selections
from gpupca.field.steps.fitted import Anomalies, Detrend, Standardize
from gpupca.field.steps.in_time import Keep, Months, Resample, Season
from gpupca.field.steps.index import RegressOut
from gpupca.field.steps.members import KeepMembers, Mean, RemoveMean
from gpupca.field.steps.windows import Filter, RemoveRecentMean

__all__ = ["Anomalies", "Detrend", "Filter", "Keep", "KeepMembers", "Mean", "Months", "Record"]
__all__ += ["RegressOut", "RemoveMean", "RemoveRecentMean", "Resample", "Season", "Standardize"]
__all__ += ["Step", "removed_terms", "without_selections"]
