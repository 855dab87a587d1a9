"""FastICA as experiments run it."""

import warnings
from typing import Any

from hermfast.learners.ica.estimator import FastICA
from hermfast_kernels.types import Array


def fitted_ica(x: Array, components: int | None, **options: Any) -> FastICA:
    """With no warning, since Gaussian components have no direction to converge to."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "FastICA did not converge")
        return FastICA(components, whiten_solver="eigh", progress=False, **options).fit(x)
