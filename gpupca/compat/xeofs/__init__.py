"""An xeofs model whose decomposition runs on this engine."""

from gpupca.errors import MissingPackageError, require

# xeofs has no public hook, so this builds on its private parts, as they are in these versions.
_REQUIREMENT = "'xeofs>=3.0.4,<3.1'"
_version = require("xeofs", "gpupca.compat.xeofs", _REQUIREMENT).__version__
if not _version.startswith("3.0.") or _version in ("3.0.0", "3.0.1", "3.0.2", "3.0.3"):
    raise MissingPackageError(
        f"gpupca.compat.xeofs does not work with xeofs {_version}: pip install {_REQUIREMENT}"
    )

from gpupca.compat.xeofs.model import EOF  # noqa: E402

__all__ = ["EOF"]
