"""From a network to the ODE's state and back, for white inputs and for any others."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hermfast.key import OWN_SUBSTREAMS, numbered_key
from hermfast.learners.engines.ode.linear_unit import LinearUnit
from hermfast.learners.engines.ode.shells import OdeState, Part, Shells
from hermfast.learners.engines.ode.spectrum import Spectrum
from hermfast.learners.engines.reduced import StandIn, remainder_key, write_back_head
from hermfast.learners.engines.request import Replica
from hermfast.models.reductions.frames import combined, dots, orthonormal, stacked
from hermfast.models.reductions.gaussian import GaussianPart
from hermfast.nets.network import Network, weighted_gram
from hermfast.nets.overlap_net import OverlapNet, seen_from
from hermfast.nets.reduced_layer import Layer, normals, root_of
from hermfast.nets.remainder import frame_outside, nearest_rotation, whole_weights
from hermfast.nets.weights import assign_weights, is_finite
from hermfast_kernels.types import Array

_WHOLE_START = OWN_SUBSTREAMS + 6  # the sub-stream that gives an OverlapNet all its weights


class WhiteStandIn(StandIn):
    """For a task and tests that are all white outside a few directions."""

    def __init__(self, replica: Replica, basis: Array, tasks: Any) -> None:
        super().__init__(replica, basis, tasks)
        self._rank = len(self.reduced(replica.task).basis)
        self.shells = Shells.white(self.net.dim, self._rank)

    def start(self) -> OdeState:
        layer = self.net._layer
        R, of_tests = np.hsplit(layer.inside, [self._rank])
        P = dots(layer.outside, layer.outside) + dots(of_tests, of_tests)
        others = np.hstack([of_tests, self.along_start])
        return OdeState(R[None], P[None], others[None], *head_of(self.net))

    def publish(self, state: OdeState, same_units: Array) -> None:
        (R,), (P,), (others,) = state[:3]
        of_tests, self.along_start = np.hsplit(others, [len(self.net._basis) - self._rank])
        outside = root_of(P - of_tests @ of_tests.T)[same_units]
        assign_weights(self.net, {"W": np.hstack([R, of_tests, outside])})
        _assign_head(self.net, state)

    def seen_by(self, part: GaussianPart) -> tuple[Array, Array]:
        """R and P of ``Overlaps``."""
        layer = self.net._layer.seen_from(part.rows)
        return layer.inside, dots(layer.outside, layer.outside)


class _MeanNet(OverlapNet):
    """It knows the mean of W along every direction, and the noise's covariance in each shell."""

    _mean: Array
    _noise_gram: Callable[[Array], Array]  # from a covariance of the inputs
    _drawn: Callable[[], Array]

    def _cosines(self, directions: Array) -> Array:
        lengths = np.maximum(np.sqrt(self.Q.diagonal()), np.finfo(float).tiny)
        return dots(self._mean, directions) / lengths[:, None]

    def _overlaps(self, rows: Array) -> tuple[Array, Array]:
        return dots(self._mean, rows), self.Q

    def _gram(self, cov: Array) -> Array:
        return weighted_gram(self._mean, cov) + self._noise_gram(cov)

    def _invariants(self) -> Array:
        """The W that the run leaves, so that it can resume with that."""
        return self._drawn() if is_finite(self) else np.nan * self._mean


class SpectralStandIn:
    """As ``WhiteStandIn``. In each shell, ``others`` lie along the rest of the start's rows.

    So the mean of W is known whole, and no test needs directions of its own.
    """

    def __init__(
        self, replica: Replica, parts: list[GaussianPart], spectrum: Spectrum,
        unit: LinearUnit | None,
    ) -> None:  # fmt: skip
        self._user = user = replica.net
        self._key = remainder_key(replica)
        self._is_frozen = not replica.rates["W"]
        self._spectrum = spectrum
        self._unit = unit
        self._rows = spectrum.of_rows(stacked(*(part.rows for part in parts)))
        self._task_frames = np.zeros_like(self._rows)
        for span in spectrum.spans:
            frame = orthonormal(self._rows[:, span])
            self._task_frames[: len(frame), span] = frame
        loadings = self._by_shell(self._rows, self._task_frames)
        self.shells = Shells(spectrum.eigenvalues, loadings, _in_shells(parts, spectrum))
        self._mean_variances: dict[int, tuple[Array, Array]] = {}
        self.net = object.__new__(_MeanNet)
        vars(self.net).update(vars(seen_from(user, np.zeros((0, 1)))))
        self.frame = _all_weights(user)
        self.publish(self.start(), np.arange(user.width))

    @property
    def frame(self) -> Array:
        """The start's W, from which a resumed run gets the same frames."""
        return self._start

    @frame.setter
    def frame(self, W: Array) -> None:
        self._start = W
        whitened = self._spectrum.of_weights(W)
        others = np.zeros_like(whitened)
        for span in self._spectrum.spans:
            known = self._task_frames[:, span]
            frame = frame_outside(known[known.any(axis=1)], whitened[:, span])
            others[: len(frame), span] = frame
        self._frames = np.vstack([self._task_frames, others])

    def start(self) -> OdeState:
        coordinates = self._by_shell(self._spectrum.of_weights(self._start), self._frames)
        R, others = np.split(coordinates, [len(self._rows)], axis=2)
        return OdeState(R, np.einsum("sik,sjk->sij", others, others), others, *head_of(self.net))

    def publish(self, state: OdeState, same_units: Array) -> None:
        spectrum = self._spectrum
        coordinates = np.concatenate([state.R, state.others], axis=2)
        pairs = zip(coordinates, spectrum.spans, strict=True)
        whitened = np.hstack([combined(own, self._frames[:, span]) for own, span in pairs])
        noise = state.P - state.others @ state.others.mT
        net = self.net
        net._mean = mean = spectrum.weights(whitened)
        net._noise_gram = lambda cov: np.tensordot(self._variances_for(cov), noise, 1)
        net._drawn = lambda: spectrum.weights(self._drawn(whitened, noise))[same_units]
        basis = orthonormal(mean)
        outside = root_of(net._noise_gram(_IDENTITY))[same_units]
        net._take(Layer(net.dim, basis, dots(mean, basis), outside))
        _assign_head(net, state)

    def seen_by(self, part: GaussianPart) -> tuple[Array, Array]:
        R = dots(self.net._mean, part.rows)
        varying = R[:, : part.varying]
        return R, self.net._gram(part.cov) - varying @ varying.T

    def write_back(self, step: int, has_trained: bool) -> None:
        user = self._user
        if not write_back_head(user, self.net, has_trained):
            return
        W = self.net._drawn() if has_trained and not self._is_frozen else self._start
        if isinstance(user, OverlapNet):  # which no rotation may turn from now on
            user._take(Layer.of_weights(W, orthonormal(stacked(user._basis, W))))
        else:
            user.parameters["W"] = W

    def _drawn(self, mean: Array, noise: Array) -> Array:
        """A whitened W with this mean, and a draw of this noise.

        In each block of shells the draw is fitted to give just the ODE's R and Q, which keeps a
        later phase close to an unbroken run.
        """
        spectrum = self._spectrum
        key = numbered_key(self._key, self.net.steps_taken)
        drawn = normals(len(mean), self.net.dim, key)
        for span, gram, count in zip(spectrum.spans, noise, spectrum.counts, strict=True):
            drawn[:, span] = combined(root_of(gram / count), drawn[:, span])
        drawn[:, spectrum.is_constant] = 0
        if self._unit:  # whose future depends only on its error in each shell
            target = combined(self._unit.target[None], self._rows)
            wanted = spectrum.summed((mean - target) ** 2) + np.maximum(noise[:, 0, 0], 0)
            gaps = mean + drawn - target
            found = spectrum.summed(gaps**2)
            factors = np.sqrt(wanted / np.where(found > 0, found, 1))
            return target + factors.repeat(spectrum.counts, axis=1) * gaps
        known = np.vstack([self._rows, mean])
        for shells, span in spectrum.blocks(2 * (len(known) + len(mean))):
            frame = frame_outside(orthonormal(known[:, span]), drawn[:, span])
            root = root_of(noise[shells].sum(axis=0))
            rotation = nearest_rotation(root, dots(drawn[:, span], frame))
            drawn[:, span] = combined(combined(root, rotation), frame)
        return mean + drawn

    def _by_shell(self, left: Array, right: Array) -> Array:
        """left rightᵀ within each shell."""
        return np.array([dots(left[:, span], right[:, span]) for span in self._spectrum.spans])

    def _variances_for(self, cov: Array) -> Array:
        """Kept, with the covariance so that no other gets its id, since it can take dim³."""
        if id(cov) not in self._mean_variances:
            self._mean_variances[id(cov)] = self._spectrum.mean_variances(cov), cov
        return self._mean_variances[id(cov)][0]


_IDENTITY = np.ones(())


def _in_shells(parts: list[GaussianPart], spectrum: Spectrum) -> list[Part]:
    listed = []
    end = 0
    for part, variances, noise in zip(parts, spectrum.variances, spectrum.noise, strict=True):
        start, end = end, end + len(part.rows)
        lengths = np.linalg.norm(part.rows, axis=1)
        listed.append(Part(part.share, slice(start, end), part.varying, lengths, variances, noise))
    return listed


def _all_weights(net: Network) -> Array:
    """An OverlapNet's are drawn, as its overlaps with any new direction are."""
    if not isinstance(net, OverlapNet):
        return net._stacked_rows()
    key = numbered_key(net._key.substream(_WHOLE_START), len(net._basis))
    return whole_weights(net._layer, np.zeros((0, 1)), np.zeros((net.width, 0)), key)


def head_of(net: OverlapNet) -> tuple[Array, Array, Array]:
    """b, a and c, in the shapes of ``Overlaps``."""
    b, a, c = (np.array(values, ndmin=1) for values in net.parameters.values())
    return b, np.atleast_2d(a), c


def _assign_head(net: OverlapNet, state: OdeState) -> None:
    assign_weights(net, {"b": state.b, "a": state.a.reshape(net.a.shape), "c": state.c})
