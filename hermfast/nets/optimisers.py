"""The optimisers that ``train`` takes. They hold settings alone, so one can serve many runs."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hermfast._core.checks import as_list, flag, number, positive
from hermfast._core.gpu import to_host
from hermfast.formulas import FormulaLike, checked_formula
from hermfast.formulas.kinds import rescaling_kind
from hermfast.formulas.losses import NamedLoss
from hermfast.formulas.rules import checked_rule, rule_kind
from hermfast.io.descriptions import defaults_of
from hermfast.io.registry import declare
from hermfast.nets.learning_rates import by_parameter
from hermfast.nets.network import Network
from hermfast_kernels.scalar.optimisers import Adaptive, Momentum, Plain, StepRule
from hermfast_kernels.scalar.training import Training
from hermfast_kernels.types import Rates

_LEAST_EPS = 1e-30  # so that float32 keeps it


class Optimizer(ABC):
    weight_decay: float | Mapping[str, float]

    @abstractmethod
    def _rule(self) -> StepRule:
        """One weight's step. The rule says which kernels and engines can take it."""

    def _is_spherical(self) -> bool:
        return False

    def _factor(self) -> str | None:
        """A formula in norm and total, which multiplies the gradient before the rule sees it."""
        return None

    def _text(self) -> str:
        """The shortest call that makes it."""
        defaults = defaults_of(type(self))
        settings = vars(self).items()
        changed = (f"{name}={value!r}" for name, value in settings if value != defaults[name])
        return f"{type(self).__name__}({', '.join(changed)})"


@declare("momentum", "nesterov", "weight_decay", "spherical", "clip", "rescale")
@dataclass(frozen=True)
class SGD(Optimizer):
    """The steps of ``torch.optim.SGD``, for every trained parameter θ with gradient g:

        g ← g + weight_decay · θ;    v ← momentum · v + g;    θ ← θ − lr · v

    With ``nesterov`` the last is θ ← θ − lr (g + momentum · v). With ``spherical`` each unit's row
    of W is rescaled, after every step, to the length that it had when the call began.
    ``weight_decay`` is a number, or a mapping by parameter in which an absent one is 0.

    ``clip`` and ``rescale`` first multiply g, the batch's mean gradient. ``clip`` does so by
    min(1, clip / (norm + 1e-6)), as ``torch.nn.utils.clip_grad_norm_`` does, where ``norm`` is g's
    length over all trained parameters. ``rescale`` is a formula in ``norm`` and ``total``, the sum
    of norm² up to and including this step. With both, the two factors multiply.

    >>> import hermfast as hf
    >>> net = hf.TwoLayerNet(8, 2, activation="square", rng=0)
    >>> before = np.linalg.norm(net.W, axis=1)
    >>> task = hf.Teacher(8, [[1, 0, 1]], rng=0)
    >>> _ = hf.train(net, task, steps=99, lr=0.001, optimizer=SGD(0.5, spherical=True), rng=0)
    >>> bool(np.allclose(np.linalg.norm(net.W, axis=1), before))
    True
    """

    momentum: float = 0
    nesterov: bool = False
    weight_decay: float | Mapping[str, float] = field(default=0, hash=False)
    spherical: bool = False
    clip: float | None = None
    rescale: FormulaLike | None = None

    def __post_init__(self) -> None:
        vars(self).update(
            momentum=_below_one("momentum", self.momentum),
            nesterov=flag("nesterov", self.nesterov),
            weight_decay=_checked_decay(self.weight_decay),
            spherical=flag("spherical", self.spherical),
        )
        if self.clip is not None:
            vars(self)["clip"] = positive("clip", self.clip)
        if self.rescale is not None:
            vars(self)["rescale"] = checked_formula("rescale", self.rescale, ("norm", "total"))
        if self.nesterov and not self.momentum:
            raise ValueError("nesterov needs a momentum above 0")

    def _rule(self) -> StepRule:
        return Momentum(self.momentum, self.nesterov) if self.momentum else Plain()

    def _is_spherical(self) -> bool:
        return self.spherical

    def _factor(self) -> str | None:
        if self.clip is None:
            return None if self.rescale is None else str(self.rescale)
        *statements, last = str(self.rescale or 1).split("; ")
        return "; ".join([*statements, f"min(1, {self.clip!r} / (norm + 1e-6)) * ({last})"])


@declare("betas", "eps", "weight_decay", "decoupled")
@dataclass(frozen=True)
class Adam(Optimizer):
    """The steps of ``torch.optim.Adam``, for every trained parameter θ with gradient g at step t:

        g ← g + weight_decay · θ;    m ← β₁ m + (1 − β₁) g;    v ← β₂ v + (1 − β₂) g²
        θ ← θ − lr · m / (1 − β₁ᵗ) / (√(v / (1 − β₂ᵗ)) + eps)

    With ``decoupled`` it is AdamW: the decay leaves g alone, and θ ← (1 − lr · weight_decay) θ.
    ``weight_decay`` may be a mapping, as in ``SGD``.

    >>> import hermfast as hf
    >>> net, task = hf.TwoLayerNet(4, 16, parametrization="torch", rng=0), hf.Teacher(4, [[0, 1]])
    >>> result = hf.train(net, task, steps=500, lr=0.01, batch_size=32, optimizer=Adam())
    >>> bool(result.loss["test"][0, -1] < 0.01)
    True
    """

    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float | Mapping[str, float] = field(default=0, hash=False)
    decoupled: bool = False

    def __post_init__(self) -> None:
        betas = as_list(self.betas)
        if len(betas) != 2:
            raise ValueError(f"betas must be two numbers, got {self.betas!r}")
        vars(self).update(
            betas=tuple(_below_one("each of betas", beta) for beta in betas),
            eps=number("eps", self.eps, _LEAST_EPS),
            weight_decay=_checked_decay(self.weight_decay),
            decoupled=flag("decoupled", self.decoupled),
        )

    def _rule(self) -> StepRule:
        return Adaptive(*self.betas, self.eps, self.decoupled)


@declare(
    "step",
    "states",
    "weight_decay",
    build=lambda step, states, weight_decay: Rule(step, weight_decay=weight_decay, **dict(states)),
)
@dataclass(frozen=True, init=False, repr=False)
class Rule(Optimizer):
    """An optimiser by coordinate, from formulas. For each trained weight w, with gradient g:

        each state ← its formula, in order;    w ← w − lr · step

    The formulas are text or NumPy functions, in g, w, the step's number t, and the states. Both t
    and the states start at 0, but a state that is a number is a constant.
    ``weight_decay`` is as in ``SGD``, and is added to g first.

    >>> Rule("sign(g)")
    Rule('sign(g)')
    >>> Rule("g / (sqrt(v) + 1e-8)", v=lambda g, v: 0.99 * v + 0.01 * g**2)  # RMSprop
    Rule('g / (sqrt(v) + 1e-08)', v='0.99 * v + 0.01 * g ** 2')
    """

    step: str
    states: tuple[tuple[str, str], ...]  # each name with its formula
    weight_decay: float | Mapping[str, float] = field(hash=False)

    def __init__(
        self, step: FormulaLike, *, weight_decay: float | Mapping[str, float] = 0, **states: Any
    ) -> None:
        text, texts = checked_rule(step, states)
        vars(self).update(
            step=text, states=tuple(texts.items()), weight_decay=_checked_decay(weight_decay)
        )

    def __repr__(self) -> str:
        decay = [("weight_decay", self.weight_decay)] if self.weight_decay else []
        named = (f", {name}={value!r}" for name, value in (*self.states, *decay))
        return f"Rule({self.step!r}{''.join(named)})"

    def _rule(self) -> StepRule:
        return rule_kind(self.step, self.states, bool(self.weight_decay))

    def _text(self) -> str:
        return repr(self)


def _checked_decay(decay: Any) -> float | dict[str, float]:
    """In one form for all mappings that mean the same. The network checks its names later."""
    if not isinstance(decay, Mapping):
        return number("weight_decay", decay, 0)
    decays = {name: number(f"weight_decay[{name!r}]", decay[name], 0) for name in decay}
    return {name: decays[name] for name in sorted(decays, key=str) if decays[name]} or 0.0


def _below_one(name: str, value: Any) -> float:
    checked = number(name, value, 0)
    if checked >= 1:
        raise ValueError(f"{name} must be below 1, got {value!r}")
    return checked


PLAIN_SGD = SGD()


def checked_optimizer(optimizer: Any) -> Optimizer:
    if optimizer is None:
        return PLAIN_SGD
    if not isinstance(optimizer, Optimizer):
        raise TypeError(
            "optimizer must be made by hermfast.SGD(…), hermfast.Adam(…) or hermfast.Rule(…), "
            f"got {optimizer!r}"
        )
    return optimizer


def training_of(
    net: Network, loss: NamedLoss, optimizer: Optimizer, rates: Rates, batch_size: int
) -> Training:
    """Checked settings, as the kernels take them."""
    spherical = optimizer._is_spherical()
    if spherical:
        _check_lengths(net)
    factor = optimizer._factor()
    return Training(
        loss=loss.kind,
        rule=optimizer._rule(),
        rates=rates,
        decays=by_parameter("weight_decay", optimizer.weight_decay, net),
        spherical=spherical,
        batch_size=batch_size,
        steps_before=net.steps_taken,
        rescaling=rescaling_kind(factor) if factor else None,
    )


def _check_lengths(net: Network) -> None:
    empty = np.flatnonzero(~to_host(net._weights["W"]).any(axis=1))
    if len(empty):
        raise ValueError(
            f"spherical keeps each row of W at its first length, and row {empty[0]} is zero"
        )
