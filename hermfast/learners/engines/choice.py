"""The one table of engines, and of what each needs."""

from collections.abc import Callable
from typing import NamedTuple

from hermfast.learners.engines.base import NetworkEngine
from hermfast.learners.engines.cpu import CpuEngine
from hermfast.learners.engines.cuda import CudaEngine
from hermfast.learners.engines.cuda_overlap import CudaOverlapEngine
from hermfast.learners.engines.ode.engine import OdeEngine
from hermfast.learners.engines.overlap import OverlapEngine
from hermfast.learners.engines.request import Replica, Request
from hermfast.nets.full_network import FullNetwork


class Need(NamedTuple):
    is_met: Callable[[Replica], bool]
    refusal: str  # follows the engine's name


class EngineKind(NamedTuple):
    on_device: dict[str, Callable[[Request], NetworkEngine]]
    keeps_weights: bool  # and trains them in their own dtype, on their own device
    needs: tuple[Need, ...]
    cuda_needs: tuple[Need, ...] = ()


_EVERY_WEIGHT = Need(
    lambda replica: isinstance(replica.net, FullNetwork),
    "trains every weight, and an OverlapNet holds only overlaps; "
    'use engine="overlap" or "ode", or a whole network',
)
_ISOTROPIC_RULE = Need(
    lambda replica: replica.training.rule.is_isotropic(),
    "does not apply to {optimizer}, which scales each coordinate alone, so that the overlaps do "
    'not form a closed system; use SGD, or engine="full"',
)
_NO_MOMENTS = Need(
    lambda replica: not replica.training.rule.moment_count(),
    'has no momentum, since it follows no velocity; use engine="overlap", '
    "or plain SGD at lr / (1 − momentum), which has the same limit",
)
_TWO_LAYERS = Need(
    lambda replica: replica.net._head.is_two_layer(),
    'has equations only for two-layer networks, and not for {network}; use engine="overlap"',
)
_NUMBERS_AS_LABELS = Need(
    lambda replica: replica.tests.loss.label_dim is None,
    'has no equations for labels that are vectors; use engine="overlap"',
)
_CUDA_HEAD = Need(
    lambda replica: replica.net._head.is_two_layer(),
    'has kernels on a GPU only for two-layer networks, and not for {network}; use device="cpu"',
)
_CUDA_LABELS = Need(
    _NUMBERS_AS_LABELS.is_met,
    'has no kernels on a GPU for labels that are vectors; use device="cpu"',
)
_NORM_OF_ONE_ROW = Need(
    lambda replica: replica.training.rescaling is None or replica.training.batch_size == 1,
    'takes clip and rescale only at batch_size 1; use engine="overlap"',
)
_NO_RESCALING = Need(
    lambda replica: replica.training.rescaling is None,
    'has no kernels for clip or rescale on a GPU; use device="cpu", or engine="full"',
)

ENGINES = {
    "full": EngineKind({"cpu": CpuEngine, "cuda": CudaEngine}, True, (_EVERY_WEIGHT,)),
    "overlap": EngineKind(
        {"cpu": OverlapEngine, "cuda": CudaOverlapEngine},
        False,
        (_ISOTROPIC_RULE,),
        (_NO_RESCALING,),
    ),
    "ode": EngineKind(
        {"cpu": OdeEngine},
        False,
        (_ISOTROPIC_RULE, _NO_MOMENTS, _TWO_LAYERS, _NUMBERS_AS_LABELS, _NORM_OF_ONE_ROW),
    ),
}


def check_engine(name: str, replicas: list[Replica], device: str) -> None:
    """The tasks are left to the engines, which find out as they reduce them."""
    kind = ENGINES[name]
    if device not in kind.on_device:
        raise ValueError(f'engine="{name}" does not run on device="{device}"; use device="cpu"')
    of_device = (_CUDA_HEAD, _CUDA_LABELS, *kind.cuda_needs) if device == "cuda" else ()
    for replica in replicas:
        for need in kind.needs + of_device:
            if not need.is_met(replica):
                optimizer = type(replica.optimizer).__name__
                refusal = need.refusal.format(optimizer=optimizer, network=repr(replica.net))
                raise ValueError(f'engine="{name}" {refusal}')
