"""The ODE's averages for classes and any loss: points in the fields h, and the rest exactly.

The points follow each model's Gaussian equivalent. They are weighted by the ratio of h's true
density to that one, and x is replaced by E[x | h]. Both are smooth in R, and exact at each order,
so that the points' error cannot look like a drift of lower order.
"""

from typing import NamedTuple

import numpy as np

from hermfast.learners.engines.ode.averages import Averages, Overlaps, total
from hermfast.learners.engines.ode.components import Component
from hermfast.learners.engines.ode.quadrature import PointRule, Points, root_and_inverse
from hermfast.nets.reduced_layer import root_of
from hermfast_kernels.types import Array


class FieldRule(NamedTuple):
    components: list[Component]
    normals: Array  # (width, points)
    weights: Array  # (points,)
    template: PointRule  # for its network and its loss; its points are replaced

    def averages(self, overlaps: Overlaps) -> Averages:
        root = root_of(overlaps.P)
        sets = (self._points(component, overlaps.R, root) for component in self.components)
        return total(self.template._replace(points=points).averages(overlaps) for points in sets)

    def _points(self, component: Component, R: Array, root: Array) -> Points:
        share = component.weights.sum()
        prior = component.weights / share
        mean = prior @ component.means
        shifts = (component.means - mean).T
        mixing = np.hstack([R @ component.factor, component.spread * root])  # from normals to h
        moves = R @ shifts
        _, whitening = root_and_inverse(mixing @ mixing.T + moves * prior @ moves.T)
        # Given a node, the whitened fields are normal, around its centre.
        centres = whitening @ moves
        precision = np.linalg.inv(np.eye(len(R)) - centres * prior @ centres.T)
        ratios, posterior = self._ratios(prior, centres, precision)
        regression = mixing.T @ whitening @ precision
        # From the normals, and from the node, to x along the task's directions and then the rest.
        own, rest = np.vsplit(regression, [component.factor.shape[1]])
        of_normals = np.vstack([component.factor @ own, component.spread * rest])
        of_nodes = np.pad(component.means.T, ((0, len(R)), (0, 0))) - of_normals @ centres
        x = of_normals @ self.normals + np.dot(of_nodes, posterior)
        weights = self.weights * ratios
        ones = np.ones(len(weights))
        weights *= share / weights.sum()
        models = np.zeros(len(weights), int)
        return Points(x, component.label * ones, weights, component.spread**2 * ones, models)

    def _ratios(self, prior: Array, centres: Array, precision: Array) -> tuple[Array, Array]:
        """The ratio of densities, up to a constant, and each node's posterior at each point."""
        if len(prior) == 1:
            return np.ones(1), np.ones((1, 1))
        tilts = precision @ centres
        logs = tilts.T @ self.normals
        logs += (np.log(prior) - (tilts * centres).sum(axis=0) / 2)[:, None]
        largest = logs.max(axis=0)
        posterior = np.exp(logs - largest)
        total = posterior.sum(axis=0)
        excess = (precision - np.eye(len(precision))) @ self.normals
        ratios = total * np.exp(largest - (excess * self.normals).sum(axis=0) / 2)
        return ratios, posterior / total
