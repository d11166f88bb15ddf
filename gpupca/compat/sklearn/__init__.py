"""scikit-learn estimators on this engine."""

from gpupca.errors import require

require("sklearn", "each of gpupca.PCA, IncrementalPCA and TruncatedSVD", "scikit-learn")

from gpupca.compat.sklearn.incremental import IncrementalPCA  # noqa: E402
from gpupca.compat.sklearn.pca import PCA  # noqa: E402
from gpupca.compat.sklearn.truncated import TruncatedSVD  # noqa: E402

__all__ = ["PCA", "IncrementalPCA", "TruncatedSVD"]
