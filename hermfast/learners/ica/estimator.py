"""FastICA with scikit-learn's interface."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from hermfast._core.backends import NotFiniteError, backend_of
from hermfast._core.checks import integer, number, one_of, parameter
from hermfast._core.gpu import on_gpu, to_host, waits_for_foreign
from hermfast._core.progress import progress_bar
from hermfast._core.samples import inputs
from hermfast._core.threads import thread_count
from hermfast._core.tiles import spans
from hermfast.contrast import Objective
from hermfast.key import Key, Role, with_role
from hermfast.learners.ica import conventions, fixed_point
from hermfast.learners.ica.rows import checked_rows, tiles
from hermfast.learners.ica.whitening import PrincipalAxes, near_dependence, principal_axes
from hermfast_kernels.types import Array

_ALGORITHMS = {
    "parallel": fixed_point.symmetric,
    "symmetric": fixed_point.symmetric,
    "deflation": fixed_point.deflation,
}
_QUIET_SECONDS = 2  # before a bar appears, since a grid search makes many short fits
_FUNS: dict[str, Any] = {"exp": "gauss", "cube": [0.75, 0, 1.5, 0, 0.25]}
_FUNS |= {name: name for name in ("logcosh", "gauss", "he3", "he4", "s4")}


class FastICA(conventions.Estimator):
    """Independent components s = components_ (x − mean_), by Hyvärinen's fixed-point iteration.

    Parameters and attributes are those of ``sklearn.decomposition.FastICA``, and from the same
    ``w_init`` or integer ``random_state`` so are the results. X is (rows, dim), of NumPy or CuPy;
    outputs are on its device, and attributes on the host.

    Args:
        n_components: whitening keeps this many principal axes; by default, the rank of the data.
            It must be given if an axis is no wider than the rounding of float32 or of text.
        algorithm: "parallel" (also "symmetric"), or "deflation".
        whiten: "unit-variance", "arbitrary-variance", or False for data that are white already.
        fun: "logcosh", "exp" or "cube"; "he3", "he4", Hermite coefficients or a ``Contrast``; or,
            unfused, a function from s (units, rows) to G′(s) and the row means of G″(s).
        fun_args: ``{"alpha": a}`` for log cosh(a s) / a, or keywords for your function.
        whiten_solver: "svd", or "eigh", which is faster and resolves spreads only down to 1e-7.
        random_state: as in scikit-learn, or anything that ``rng`` takes.
        threads, progress: as in ``train``. The time left is that of all ``max_iter`` iterations.

    Attributes:
        components_, whitening_: (n_components, dim).
        mixing_: (dim, n_components).
        mean_: (dim,).
        n_iter_, converged_: a fit that runs out of iterations also warns.
        rank_: the directions in which the data vary by more than rounding; None without whitening.

    >>> sources = np.random.default_rng(0).uniform(-1, 1, (5000, 2))
    >>> found = FastICA(random_state=0).fit_transform(sources @ [[1, 2], [3, 1]])
    >>> np.abs(np.corrcoef(found.T, sources.T)[:2, 2:]).max(axis=1).round(2)
    array([1., 1.])
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        algorithm: str = "parallel",
        whiten: str | bool = "unit-variance",
        fun: Any = "logcosh",
        fun_args: Mapping[str, Any] | None = None,
        max_iter: int = 200,
        tol: float = 1e-4,
        w_init: ArrayLike | None = None,
        whiten_solver: str = "svd",
        random_state: Any = None,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.n_components = n_components
        self.algorithm = algorithm
        self.whiten = whiten
        self.fun = fun
        self.fun_args = fun_args
        self.max_iter = max_iter
        self.tol = tol
        self.w_init = w_init
        self.whiten_solver = whiten_solver
        self.random_state = random_state
        self.threads = threads
        self.progress = progress

    @waits_for_foreign
    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Find the components of X, (rows, dim). ``y`` is ignored."""
        solve = _ALGORITHMS[one_of("algorithm", self.algorithm, _ALGORITHMS)]
        tol = number("tol", self.tol, 0)
        max_iter = integer("max_iter", self.max_iter, 1)
        x = self._rows(X, fitting=True)
        delay = 0 if self.progress else _QUIET_SECONDS
        with progress_bar(self.progress, desc="FastICA", total=max_iter, delay=delay) as bar:
            (mean, whitening, colouring), rank = self._whitening(x)
            white = x if rank is None else _affine(x, mean, whitening)
            if self.algorithm == "deflation":
                bar.total = max_iter * len(whitening)
            start = self._start(len(whitening))
            solution = solve(self._step(white), start, tol, max_iter, bar.update)
        # scikit-learn whitens to columns of length 1, and only then rescales to variance 1.
        shrink = 1 / np.sqrt(len(x))
        scale = shrink if self.whiten == "arbitrary-variance" else 1
        self.components_ = (solution.matrix @ whitening * scale).astype(x.dtype)
        self.mixing_ = ((solution.matrix @ colouring).T / scale).astype(x.dtype)
        self.mean_ = mean.astype(x.dtype)
        self.whitening_ = (whitening * (1 if rank is None else shrink)).astype(x.dtype)
        self.n_iter_ = solution.iterations
        self.converged_ = solution.converged
        self.rank_ = rank
        self.n_features_in_ = x.shape[1]
        self._n_features_out = len(whitening)
        if not solution.converged:
            message = f"FastICA did not converge in {max_iter} iterations; raise max_iter or tol"
            warnings.warn(message, conventions.ConvergenceWarning, stacklevel=3)
        return self

    def fit_transform(self, X: ArrayLike, y: Any = None) -> Array:
        """``fit``, and then ``transform``: (rows, dim) → (rows, components)."""
        return self.fit(X).transform(X)

    @waits_for_foreign
    def transform(self, X: ArrayLike, copy: bool = True) -> Array:
        """The components of each row, (rows, n_components). X is never changed."""
        self._check_fitted()
        return _affine(self._rows(X, fitting=False), self.mean_, self.components_)

    @waits_for_foreign
    def inverse_transform(self, X: ArrayLike, copy: bool = True) -> Array:
        """Data, (rows, dim), from components (rows, n_components)."""
        self._check_fitted()
        given = inputs(X, len(self.components_))
        backend = backend_of(given)
        sources = checked_rows("X", given, backend)
        mixed = _affine(sources, np.zeros(sources.shape[1]), self.mixing_)
        return mixed + backend.kernel_input(self.mean_, sources.dtype)

    def _check_fitted(self) -> None:
        if not hasattr(self, "components_"):
            raise conventions.NotFittedError("this FastICA is not fitted yet; call fit first")

    def _rows(self, X: Any, fitting: bool) -> Array:
        given = X if on_gpu(X) else conventions.validated(self, X, fitting)
        x = inputs(given, None if fitting else self.n_features_in_)
        if fitting and len(x) < 2:
            raise ValueError(f"X must have at least two rows, got shape {x.shape}")
        try:
            return checked_rows("X", x, backend_of(x))
        except NotFiniteError as error:
            raise ValueError(f"{error}; remove the rows with NaN or inf") from None

    def _whitening(self, x: Array) -> tuple[PrincipalAxes, int | None]:
        """The axes that are kept, and the rank."""
        solver = one_of("whiten_solver", self.whiten_solver, ("svd", "eigh"))
        dim = x.shape[1]
        wanted = (
            None if self.n_components is None else integer("n_components", self.n_components, 1)
        )
        if self.whiten is False:
            if wanted not in (None, dim):
                warnings.warn("n_components is ignored, since whiten is False", stacklevel=4)
            return PrincipalAxes(np.zeros(dim), np.eye(dim), np.eye(dim)), None
        one_of("whiten", self.whiten, ("unit-variance", "arbitrary-variance"))
        axes = principal_axes(tiles(x, backend_of(x), x.dtype), solver)
        if not (rank := len(axes.whitening)):
            raise ValueError("X must vary, but all its rows are equal to within rounding")
        if wanted is not None and wanted > rank:
            raise ValueError(
                f"n_components must be at most {rank}, the rank of X after centring "
                f"(n_samples={len(x)}, n_features={dim}), got {wanted}"
            )
        if wanted is None and (dependence := near_dependence(axes)) is not None:
            raise ValueError(
                f"{dependence.description}; pass n_components={dependence.axis} to leave it out, "
                f"or n_components={rank} if it is real"
            )
        return PrincipalAxes(axes.mean, axes.whitening[:wanted], axes.colouring[:wanted]), rank

    def _start(self, count: int) -> Array:
        if self.w_init is not None:
            start = parameter("w_init", self.w_init, (2,), f"({count}, {count})")
            if start.shape != (count, count):
                raise ValueError(
                    f"w_init must have shape {(count, count)}, got shape {start.shape}"
                )
            return start
        state = self.random_state
        start = np.empty((count, count))
        if isinstance(state, int | np.integer):
            state = np.random.RandomState(integer("random_state", state, 0, 2**32 - 1))
        if state is None or isinstance(state, np.random.RandomState):
            return (np.random if state is None else state).normal(size=start.shape)
        with_role(Key.from_rng(state), Role.WEIGHTS).fill_normal(start)
        return start

    def _step(self, x: Array) -> fixed_point.Update:
        fun = self.fun
        options = dict(self.fun_args or {})
        backend = backend_of(x)
        if callable(fun):

            def unfused(W: Array) -> Array:
                projected = backend.kernel_input(W, x.dtype) @ x.T
                s = projected[0] if self.algorithm == "deflation" else projected
                returned = fun(s, **options)
                if not isinstance(returned, tuple | list) or len(returned) != 2:
                    raise TypeError(
                        "a function as fun must return G′(s) and the mean of G″(s), as in "
                        "scikit-learn; to give G itself, pass hermfast.Contrast(G)"
                    )
                g, curvature = returned
                mean_curvature = to_host(curvature).reshape(len(W), -1).mean(axis=1, keepdims=True)
                return to_host(g.reshape(len(W), -1) @ x) / len(x) - mean_curvature * W

            return unfused
        alpha = number("fun_args['alpha']", options.pop("alpha", 1), 1, 2)
        if options:
            raise ValueError(f"fun_args takes only alpha for this fun, got {list(options)}")
        given = _FUNS[one_of("fun", fun, _FUNS)] if isinstance(fun, str) else fun
        return fixed_point.fused_step(x, Objective(given, alpha), thread_count(self.threads))


def _affine(x: Array, mean: Array, matrix: Array) -> Array:
    """(x − mean) matrixᵀ, with no second copy of x."""
    backend = backend_of(x)
    out = backend.empty((len(x), len(matrix)), x.dtype)
    centre = backend.kernel_input(mean, x.dtype)
    transposed = backend.kernel_input(matrix.T, x.dtype)
    for span in spans(0, len(x), backend.tile_rows(x.shape[1])):
        out[span] = (x[span] - centre) @ transposed
    return out
