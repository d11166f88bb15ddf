"""Times gpupca and its peers on one field, each in a process of its own."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpupca.bench.comparison import Comparison, compare

__all__ = ["Comparison", "compare"]


def __getattr__(name: str) -> Any:
    # A peer's process imports this package, and must not pay for xarray or the engine.
    if name in __all__:
        from gpupca.bench import comparison

        return getattr(comparison, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
