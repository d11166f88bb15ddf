"""The steps that a user can ask for. Importing one's module lets saved results name it."""

from gpupca.field.steps.base import Record, Step, removed_terms, without_selections
from gpupca.field.steps.fitted import Anomalies, Detrend, Standardize
from gpupca.field.steps.in_time import Keep, Season

__all__ = ["Anomalies", "Detrend", "Keep", "Record", "Season", "Standardize", "Step"]
__all__ += ["removed_terms", "without_selections"]
