"""A pytest plugin under which the installed tests of scikit-learn and eofs meet our classes."""

import re
from importlib import import_module

import pytest
from threadpoolctl import threadpool_limits

PRIVATE, WORDING, GAIN = "a private attribute", "wording", "a documented gain"
EXCLUDED = {
    "test_pca_svd_solver_auto": (PRIVATE, "it reads _fit_svd_solver"),
    "test_solver_data_is_dask": (PRIVATE, "it reads _data"),
    r"test_pca_validation\[auto": (WORDING, "the message does not name a solver"),
    "test_incremental_pca_validation": (WORDING, "one message names both limits"),
    "test_sparse_pca_solver_error": (GAIN, "every solver takes sparse input"),
    "test_incremental_pca_sparse": (GAIN, "its last lines want partial_fit to refuse sparse input"),
    r"test_pca_validation\[(arpack|randomized)": (GAIN, "every solver takes every count"),
    r"test_too_many_components\[arpack-55": (GAIN, "every solver takes every count"),
    "test_n_components_mle_error": (GAIN, "every solver takes 'mle'"),
    r"test_pca_score\[": (GAIN, "its last lines want whitening to change the likelihood"),
    r"Xarray::test_\w+_(invalid|input)_type": (GAIN, "one class takes NumPy and xarray input"),
    "Xarray::test_projectField_invalid_dimension_order": (GAIN, "dimensions align by name"),
}
"""For each pattern of test names, why those must fail. docs/backend.md has the gains."""

REPLACED = {
    "sklearn": [f"decomposition.{name}" for name in ("PCA", "IncrementalPCA", "TruncatedSVD")],
    "eofs": ["standard.Eof", "xarray.Eof", "multivariate.standard.MultivariateEof"],
}


def pytest_addoption(parser):
    parser.addoption("--library", choices=list(REPLACED))


def pytest_configure(config):
    library = config.getoption("--library")
    ours = import_module(f"gpupca.compat.{library}")
    for path in REPLACED[library]:
        module, _, name = f"{library}.{path}".rpartition(".")
        setattr(import_module(module), name, getattr(ours, name))


def pytest_collection_modifyitems(items):
    # scikit-learn's conftest has given BLAS every core, on which its idle threads would spin.
    threadpool_limits(1)
    for item in items:
        for pattern, (kind, reason) in EXCLUDED.items():
            if re.search(pattern, item.nodeid):
                item.add_marker(pytest.mark.xfail(reason=f"{kind}: {reason}", strict=True))
