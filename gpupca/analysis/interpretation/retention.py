"""How many modes to keep."""

import inspect
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from gpupca.analysis.interpretation import rule_n
from gpupca.errors import InputError, UndecidedWarning
from gpupca.field.labels import label_modes
from gpupca.results.eof import EofResult, require_eof
from gpupca.results.significance import generator_for
from gpupca.results.text import as_text
from gpupca.results.times import lag_one
from gpupca.settings import real_number, whole_number

ROUND_OFF = 1e-12
"""Of a variance, as a share of it."""
SMALL_RANK = 300
"""Up to this rank, Rule N draws all the eigenvalues at once."""
FIRST_DRAWN, GROWTH = 32, 4
"""Beyond it, it draws so many first, and then that many times more until a mode fails."""


@dataclass(frozen=True, eq=False, repr=False)
class Retention:
    """What a rule says."""

    rule: str
    modes: int
    """How many to keep; if the rule is not `decided`, how many it keeps so far."""
    decided: bool
    """False if the answer depends on modes that were not computed."""
    limits: np.ndarray
    settings: dict[str, Any]
    spread: np.ndarray | None = None
    groups: list[list[int]] = field(default_factory=list)
    """North's rule: the mode numbers, with those that it cannot tell apart together."""

    @property
    def thresholds(self) -> xr.DataArray:
        """For each mode, the eigenvalue that the rule compares it with; NaN if none was needed."""
        return label_modes(self.limits, "thresholds", long_name=f"threshold of {self.rule}")

    @property
    def errors(self) -> xr.DataArray:
        """North's rule: the sampling error of each eigenvalue."""
        if self.spread is None:
            raise AttributeError("only the rule 'north' has errors")
        return label_modes(self.spread, "errors", long_name="sampling error of the eigenvalue")

    @property
    def advice(self) -> str:
        more = f"more modes are needed to decide: fit again with more than {len(self.limits)}"
        return "" if self.decided else more

    def summary(self) -> dict[str, Any]:
        more: dict[str, Any] = {"advice": self.advice} if self.advice else {}
        if self.spread is not None:
            more |= {"groups": self.groups, "errors": self.spread.tolist()}
        head = {"rule": self.rule, "modes": self.modes, "decided": self.decided}
        return (
            head
            | self.settings
            | more
            | {"thresholds": self.limits[np.isfinite(self.limits)].tolist()}
        )

    def __repr__(self) -> str:
        groups = {"groups": " ".join("+".join(map(str, g)) for g in self.groups)}
        return f"<gpupca retention>\n{as_text(self.summary() | (groups if self.groups else {}))}"


def retain(result: EofResult, rule: str, **settings: Any) -> Retention:
    """How many modes a truncation rule keeps.

    A result with few modes gives the answer that one with all would, or else warns and sets
    `.decided` to False.

    Rules and their settings:
        "variance": `fraction=0.9` of the total.
        "scree": the modes before the elbow of the first `window=20` eigenvalues.
        "kaiser": eigenvalues above `threshold=1` times the mean, `among="cells"` or "modes".
        "broken-stick": a stick broken at random `among="modes"`, as many as the rank, or "cells".
        "rule-n": `noise="white"`, "red" or "resampled"; `level=0.95`, `draws=200`, `seed=0`. The
            last two noises need the `data` that was fitted; red takes an `autocorrelation` instead.
        "north": the leading modes that are apart from their neighbours, or in groups of at most
            `largest_group=1`. `effective_samples` is by default from each PC's autocorrelation.
    """
    found = decide(result, rule, **settings)
    if not found.decided:
        message = f"the rule {rule!r} keeps {found.modes} so far; {found.advice}"
        warnings.warn(message, UndecidedWarning, stacklevel=2)
    return found


def decide(result: EofResult, rule: str, **settings: Any) -> Retention:
    """`retain`, without the warning."""
    if not isinstance(rule, str) or rule.replace("_", "-") not in RULES:
        raise InputError(f"rule must be one of {', '.join(RULES)}, not {rule!r}")
    function = RULES[rule.replace("_", "-")]
    known = list(inspect.signature(function).parameters)[1:]
    if unknown := settings.keys() - set(known):
        raise InputError(f"the rule {rule!r} takes {', '.join(known)}, not {unknown.pop()!r}")
    return function(Spectrum(require_eof(result, "a truncation rule")), **settings)


class Spectrum:
    """The eigenvalues that a result has, and what is known of the others."""

    def __init__(self, result: EofResult) -> None:
        self.result, self.values, self.total = result, result.variances, result.total
        noise = rule_n.noise_like(result, "red")
        self.samples, self.cells, self.count = noise.samples, len(noise.variances), result.modes
        self.rank = min(noise.degrees, self.cells)
        rest = self.total - self.values.sum()
        complete = self.count >= self.rank or self.values[-1] == 0 or rest <= ROUND_OFF * self.total
        self.rest = 0.0 if complete else rest
        self.next_at_most = min(self.values[-1], self.rest)

    def pieces(self, among: str) -> int:
        if among not in ("cells", "modes"):
            raise InputError(f"among must be 'cells' or 'modes', not {among!r}")
        return self.cells if among == "cells" else self.rank

    def leading_above(self, rule: str, limits: np.ndarray, **settings: Any) -> Retention:
        """Keep modes until one fails. `limits` goes one mode further than the result."""
        passed = np.append(self.values, self.next_at_most) > limits * (1 + ROUND_OFF)
        modes = int(np.append(passed[:-1], False).argmin())
        return Retention(rule, modes, not passed.all(), limits[:-1], settings)


def _variance(spectrum: Spectrum, fraction: float = 0.9) -> Retention:
    fraction, reached = real_number("fraction", fraction, 0, 1), np.cumsum(spectrum.values)
    missing = fraction * spectrum.total - reached
    enough = missing <= ROUND_OFF * spectrum.total
    modes = int(enough.argmax()) + 1 if enough.any() else int(np.count_nonzero(spectrum.values))
    limits = (missing + spectrum.values).clip(0)
    decided = bool(enough.any()) or not spectrum.rest
    return Retention("variance", modes, decided, limits, {"fraction": fraction})


def _scree(spectrum: Spectrum, window: int = 20) -> Retention:
    """The elbow is the point farthest below the line from the first eigenvalue to the axis."""
    window, values = whole_number("window", window, 2), spectrum.values
    shown = min(window, spectrum.rank)
    slope = values[0] / shown
    heights = (values + slope * np.arange(spectrum.count))[:shown]
    elbow = int(heights.argmin())
    # An unknown eigenvalue is least if those before it are as large as can be, and the rest equal.
    later = np.arange(spectrum.count, shown)
    least = (spectrum.rest - (later - spectrum.count) * values[-1]) / (spectrum.rank - later)
    others = least.clip(0) + slope * later
    if not spectrum.rest and len(later) and others[0] < heights[elbow]:
        heights, elbow = np.append(heights, others[0]), spectrum.count
    line = (heights[elbow] - slope * np.arange(spectrum.count)).clip(0)
    decided = bool((others >= heights[elbow]).all())
    return Retention("scree", elbow, decided, line, {"window": window})


def _kaiser(spectrum: Spectrum, threshold: float = 1, among: str = "cells") -> Retention:
    threshold = real_number("threshold", threshold, 0)
    limits = np.full(spectrum.count + 1, threshold * spectrum.total / spectrum.pieces(among))
    return spectrum.leading_above("kaiser", limits, threshold=threshold, among=among)


def _broken_stick(spectrum: Spectrum, among: str = "modes") -> Retention:
    """With more pieces than the rank allows, every mode of pure noise would beat its piece."""
    from scipy.special import digamma

    pieces = spectrum.pieces(among)
    harmonic = digamma(pieces + 1) - digamma(np.arange(1, spectrum.count + 2))
    limits = harmonic.clip(0) * spectrum.total / pieces
    return spectrum.leading_above("broken-stick", limits, among=among)


def _rule_n(
    spectrum: Spectrum,
    noise: str = "white",
    level: float = 0.95,
    draws: int = 200,
    seed: int = 0,
    data: Any = None,
    autocorrelation: float | None = None,
) -> Retention:
    result, generator = spectrum.result, generator_for(draws, seed)
    level = real_number("level", level, 0, 1)
    if noise not in rule_n.NOISES:
        raise InputError(f"noise must be one of {', '.join(rule_n.NOISES)}, not {noise!r}")
    if autocorrelation is not None:
        if noise != "red":
            raise InputError(f"autocorrelation is a setting of red noise, not of {noise}")
        autocorrelation = real_number("autocorrelation", autocorrelation, -1, 0.9999)
    if level > draws / (draws + 1):
        raise InputError(f"{draws} draws are too few for the level {level:g}: ask for more")
    if result.patterns.dtype.kind == "c":
        raise rule_n.NotApplicable(
            "Rule N needs a real field: use the rule 'north' on a complex one"
        )
    # On a large field each further rank costs much, so only as many are drawn as it takes.
    limits = np.full(spectrum.count + 1, np.nan)
    count = len(limits)
    if noise != "white" and spectrum.rank > SMALL_RANK:
        count = min(count, FIRST_DRAWN)
    while True:
        fractions, memory = rule_n.null_fractions(
            result, noise, data, autocorrelation, count, draws, generator
        )
        # With this quantile, noise passes with a probability of 1 - level whatever the draws.
        limits[:count] = np.quantile(fractions, level, axis=0, method="weibull") * spectrum.total
        if count == len(limits) or (spectrum.values <= limits[:-1]).any():
            break
        count = min(len(limits), GROWTH * count)
    settings: dict[str, Any] = {"noise": noise, "level": level, "draws": draws}
    settings |= {"autocorrelation": memory} if noise == "red" else {}
    return spectrum.leading_above("rule-n", limits, **settings)


def _north(
    spectrum: Spectrum, effective_samples: float | None = None, largest_group: int = 1
) -> Retention:
    """North et al. (1982): modes mix if their spacing is within an eigenvalue's error.

    That error includes the gaps', and a single mode that they leave undetermined is not kept.
    """
    values, largest_group = spectrum.values, whole_number("largest_group", largest_group)
    if effective_samples is None:
        memory = lag_one(spectrum.result.samples, spectrum.result.scores)
        sizes = np.maximum(2, spectrum.samples * (1 - memory**2) / (1 + memory**2))
    else:
        sizes = np.full(len(values), real_number("effective_samples", effective_samples, 0))
    errors = values * np.sqrt(2 / sizes)
    if gaps := spectrum.result.gap_errors:
        errors = np.hypot(errors, gaps.eigenvalues)
    following = np.append(values[1:], spectrum.next_at_most)
    apart = (values - following > errors) | (following == 0)
    undetermined = spectrum.result.undetermined.values
    groups = np.split(np.arange(1, len(values) + 1), np.flatnonzero(apart[:-1]) + 1)
    modes, decided = 0, not spectrum.rest
    for group in groups:
        unknown = len(group) == 1 and undetermined[group[0] - 1]
        if len(group) > largest_group or values[group[0] - 1] == 0 or unknown:
            decided = True
            break
        modes = int(group[-1]) if apart[group[-1] - 1] else modes
    settings = {"largest_group": largest_group, "effective_samples": sizes.tolist()}
    listed = [group.tolist() for group in groups]
    return Retention("north", modes, decided, following + errors, settings, errors, listed)


RULES: dict[str, Callable[..., Retention]] = {
    "variance": _variance,
    "scree": _scree,
    "kaiser": _kaiser,
    "broken-stick": _broken_stick,
    "rule-n": _rule_n,
    "north": _north,
}
