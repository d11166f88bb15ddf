"""The interface of the eofs library on this engine. It does not need that library."""

from gpupca.compat.eofs.fronts import Eof, MultivariateEof

__all__ = ["Eof", "MultivariateEof"]
