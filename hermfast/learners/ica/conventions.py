"""What ``FastICA`` takes from scikit-learn where that is installed, and its stand-ins if not."""

import inspect
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from hermfast._core.checks import one_of


class _Standalone:
    """The parts of the estimator interface that need nothing from scikit-learn."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **params: Any) -> Self:
        for name, value in params.items():
            setattr(self, one_of("parameter", name, self.get_params()), value)
        return self


try:
    from sklearn import base, exceptions
    from sklearn.utils.validation import validate_data
except ImportError:
    base = None

if TYPE_CHECKING or base is None:
    Estimator = _Standalone
    ConvergenceWarning = UserWarning
    NotFittedError = ValueError
else:
    ConvergenceWarning = exceptions.ConvergenceWarning
    NotFittedError = exceptions.NotFittedError

    class Estimator(
        base.ClassNamePrefixFeaturesOutMixin, base.TransformerMixin, base.BaseEstimator
    ):
        def __sklearn_tags__(self) -> Any:
            tags = super().__sklearn_tags__()
            tags.transformer_tags.preserves_dtype = ["float64", "float32"]
            return tags


def validated(estimator: Any, x: Any, fitting: bool) -> Any:
    """Host data after scikit-learn's checks, which also track a data frame's column names."""
    if base is None or np.ma.is_masked(x):
        return x
    dtypes = [np.float32] if getattr(x, "dtype", None) == ">f4" else [np.float64, np.float32]
    options = {"ensure_all_finite": False, "ensure_min_samples": 2 if fitting else 1}
    return validate_data(estimator, x, reset=fitting, dtype=dtypes, **options)
