"""SciPy's stiff solver, for a Jacobian that is sparse but for a coupling of low rank."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.integrate import BDF
from scipy.sparse.linalg import splu

from hermfast_kernels.types import Array


class CoupledBdf(BDF):
    """``jac`` returns (sparse, left, right), for the Jacobian sparse + left · right.

    SciPy gets the sparse part, and the coupling joins its linear systems by Woodbury's identity.
    A SciPy that no longer called ``lu`` would give the same solution in more steps.
    """

    def __init__(self, *arguments: Any, jac: Callable[[float, Array], Any], **options: Any) -> None:
        self._whole_jacobian = jac
        super().__init__(*arguments, jac=self._sparse_part, **options)
        self.lu = self._factorised
        self.solve_lu = lambda solve, vector: solve(vector)

    def _sparse_part(self, time: float, vector: Array) -> Any:
        sparse, self._left, self._right = self._whole_jacobian(time, vector)
        self._diagonal = sparse.diagonal()
        return sparse

    def _factorised(self, matrix: Any) -> Callable[[Array], Array]:
        """``matrix`` is I − step · sparse."""
        largest = np.abs(self._diagonal).argmax()
        step = (1 - matrix[largest, largest]) / (self._diagonal[largest] or 1)
        right = self._right
        try:
            factors = splu(matrix, permc_spec="NATURAL")
            coupled = factors.solve(step * self._left)
            inverse = np.linalg.inv(np.eye(right.shape[0]) - right @ coupled)
        except (RuntimeError, np.linalg.LinAlgError):  # singular, so the step is cut
            return lambda vector: np.nan * vector

        def solve(vector: Array) -> Array:
            uncoupled = factors.solve(vector)
            return uncoupled + coupled @ (inverse @ (right @ uncoupled))

        return solve
