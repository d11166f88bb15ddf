"""Gives an analysis' result the time of the whole call, by phase."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import wraps
from typing import ParamSpec, TypeVar

from gpupca.engine import phases
from gpupca.results.base import Result

Arguments = ParamSpec("Arguments")
Made = TypeVar("Made")


def timed(analysis: Callable[Arguments, Made]) -> Callable[Arguments, Made]:
    """Decorates an analysis. One that works on a result adds its own time to that result's."""

    @wraps(analysis)
    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Made:
        fits = [given for given in (*args, *kwargs.values()) if isinstance(given, Result)]
        with phases.stopwatch() as watch:
            before = phases.so_far()
            # An analysis of data starts by opening it.
            watch.phase = phases.SOLVING if fits else phases.READING
            result = analysis(*args, **kwargs)
            spent = {name: until - before[name] for name, until in phases.so_far().items()}
            # An analysis that called this one goes on to solve its own problem.
            watch.phase = phases.SOLVING
        seconds = sum(spent.values()) + sum(fit.run.seconds for fit in fits)
        for fit in fits:
            spent = {name: spent[name] + own for name, own in fit.run.phases.items()}
        timed_run = replace(result.run, seconds=seconds, phases=spent)  # type: ignore[attr-defined]
        # Unlike `replace`, a copy keeps the arrays that the result has cached.
        result = copy(result)
        object.__setattr__(result, "run", timed_run)
        return result

    return run
