"""A task in the few coordinates outside which its inputs are isotropic noise."""

from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn, TypeGuard, cast

import numpy as np

from hermfast._core.backends import backend_of
from hermfast.key import Key
from hermfast.models.base import Model, Task, draws_as
from hermfast.models.inputs.gaussian import Gaussian, GaussianEquivalent
from hermfast.models.inputs.joint_gaussian import JointGaussian
from hermfast.models.inputs.planted import is_planted
from hermfast.models.inputs.student_t import StudentT
from hermfast.models.inputs.tokens import Tokens
from hermfast.models.queries import class_labels, directions_of, tokens_of
from hermfast.models.reductions.frames import dots, orthonormal, stacked
from hermfast.models.reductions.source import coordinate_model
from hermfast.models.tasks.classification import Unlabelled
from hermfast.models.tasks.dataset import FixedRows
from hermfast.models.tasks.denoising import Denoising
from hermfast.models.tasks.labelled import Labelled
from hermfast.models.tasks.mixture import Mixture, as_mixture
from hermfast.models.tasks.multi_index import MultiIndex
from hermfast.models.tasks.padded import Padded, unpadded
from hermfast.models.tasks.repeated import Repeated
from hermfast.models.tasks.teacher import Teacher
from hermfast_kernels.types import Array

_ANY_DIRECTION = np.ones((1, 1))  # for a task that has none, since a task needs an input


class NoReductionError(TypeError):
    """Says why a task's overlaps do not form a closed system."""


class ReducedTask(NamedTuple):
    """x = basisᵀ y + spread · white noise outside ``basis``, where ``task`` draws y.

    If the spread differs by class, each of that task's labels is a ``code`` for a class. If it
    differs by row, it is the scale that ``elliptical``, the inputs of ``task``, gives that row.
    Each of several ``tokens`` is of that form. With ``denoising``, x is the clean row.
    """

    task: Task
    basis: Array  # (task.dim / tokens, at most the whole dimension), orthonormal
    spreads: Array  # (1,), or one for each code
    codes: Array | None = None  # in rising order
    labels: Array | None = None  # for each code
    elliptical: StudentT | None = None
    tokens: int = 1
    denoising: Denoising | None = None

    @property
    def vectors(self) -> int:
        """How many of a sample's are white outside the basis: the tokens, and any noise."""
        return self.tokens + (self.denoising is not None)

    def decoded(self, y: Array) -> tuple[Array, Array]:
        """The spread and the label of each row to which ``task`` gave y."""
        xp = backend_of(y).xp
        if self.codes is None or self.labels is None:
            return xp.full(len(y), self.spreads[0]), y
        places = xp.searchsorted(xp.asarray(self.codes), y)
        return xp.asarray(self.spreads)[places], xp.asarray(self.labels)[places]

    def decoded_rows(self, y: Array, key: Key, start: int) -> tuple[Array, Array]:
        """As ``decoded``, for rows of a stream, which may each have a spread of their own."""
        if self.elliptical is None:
            return self.decoded(y)
        return backend_of(y).xp.asarray(self.elliptical._scales(key, start, len(y))), y


def reduced_task(task: Task, tokens: int = 1) -> ReducedTask:
    """For a network that reads so many tokens. Raises NoReductionError for a task that has none."""
    if draws_as(task, Padded) and task._denoising:
        task = task._denoising
    if draws_as(task, Denoising):
        if task.mask:
            raise NoReductionError("a mask picks out coordinates, which a rotation would mix")
        return reduced_task(task._clean)._replace(denoising=task)
    if draws_as(task, Padded):
        _check_tokens("the padded task", task.tokens, tokens)
        spreads = np.sqrt(np.atleast_1d(task.variance))
        labels: Any = class_labels(task)
        codes = labels.astype(float) if len(spreads) > 1 else None
        basis = np.eye(task.task.dim // tokens)
        return ReducedTask(task.task, basis, spreads, codes, codes, tokens=tokens)
    plain = plain_form(task)
    if isinstance(plain, Labelled):
        check_teacher(plain, tokens)
        if draws_as(plain.inputs, StudentT) and tokens == 1:
            return _elliptical(plain, plain.inputs.df)
    sequences = [_token_models(model, tokens) for model in models_of(plain)]
    spreads = np.array(list(map(_shared_spread, sequences)))
    rows = [_special_rows(model) for sequence in sequences for model in sequence]
    if isinstance(plain, Labelled):
        rows.insert(0, plain._teacher.basis)
    basis = orthonormal(stacked(*rows))
    if not len(basis):
        basis = _ANY_DIRECTION
    within = [[_within(model, basis) for model in sequence] for sequence in sequences]
    small = [models[0] if tokens == 1 else Tokens(models) for models in within]
    if isinstance(plain, Labelled):
        teacher = with_rows(plain.teacher, dots(plain._teacher.basis, basis))
        return ReducedTask(plain._rebuilt(small[0], teacher), basis, spreads, tokens=tokens)
    codes = np.arange(float(len(small)))
    mixture = Mixture(small, codes, weights=plain.weights)
    return ReducedTask(mixture, basis, spreads, codes, plain.labels, tokens=tokens)


def _check_tokens(owner: str, own: int, tokens: int) -> None:
    if own != tokens:
        raise NoReductionError(f"{owner} has {own} token(s) in a row, and the network {tokens}")


def check_teacher(task: Labelled, tokens: int) -> None:
    _check_tokens("the teacher", task.tokens, tokens)
    if tokens > 1 and task.on == "latents":
        raise NoReductionError('a teacher with tokens must have on="inputs"')
    if not isinstance(task.teacher, MultiIndex) and task.teacher._head.along_inputs():
        raise NoReductionError("the teacher's outputs are as many as its inputs")


def _token_models(model: Model, tokens: int) -> Sequence[Model]:
    if tokens > 1 and is_gaussian(model):
        variance = _spread(model) ** 2
        return [Gaussian(mean=mean, cov=variance) for mean in np.split(model.mean(), tokens)]
    _check_tokens(f"a {type(model).__name__}", tokens_of(model), tokens)
    return model.models if draws_as(model, Tokens) else [model]


def _shared_spread(models: Sequence[Model]) -> float:
    spreads = set(map(_spread, models))
    if len(spreads) > 1:
        raise NoReductionError("the tokens differ in their variance")
    return spreads.pop()


def _elliptical(task: Labelled, df: float) -> ReducedTask:
    """Given its scale, a row of a StudentT is white noise."""
    white = reduced_task(task._with(inputs=Gaussian(dim=task.dim)))
    inputs = StudentT(white.task.dim, df)
    return white._replace(task=cast(Labelled, white.task)._with(inputs=inputs), elliptical=inputs)


def plain_form(task: Any) -> Labelled | Mixture:
    """A task of the same law, in one of two forms. Raises NoReductionError if it has neither."""
    if draws_as(task, Teacher):
        return Labelled(
            Gaussian(dim=task.dim), MultiIndex(task.basis, task._coef), noise=task.noise
        )
    if draws_as(task, Labelled):
        return task
    if isinstance(task, Unlabelled):
        return Mixture([task.model], [0])
    if mixture := as_mixture(task):
        if mixture.bounds is not None:
            raise NoReductionError("a Mixture with bounds is clipped coordinate by coordinate")
        return mixture
    if isinstance(task, FixedRows | Repeated):
        raise NoReductionError(
            f"a {type(task).__name__} shows the same rows again, and a row that was seen before "
            "is not independent of the weights"
        )
    _refuse_unknown(task)


def named_directions(task: Task) -> dict[str, Array]:
    """``task.directions``, as unit vectors that may be short."""
    return directions_of(unpadded(task._clean if draws_as(task, Denoising) else task))


def models_of(task: Labelled | Mixture) -> tuple[Model, ...]:
    return (task.inputs,) if isinstance(task, Labelled) else task.models


def sees_inputs(task: Labelled) -> bool:
    """Whether its teacher's rows are directions of the inputs, as a Gaussian's latents are."""
    has_own_latents = isinstance(task.inputs, GaussianEquivalent | JointGaussian)
    is_plain = is_gaussian(task.inputs) and not has_own_latents
    return task.on == "inputs" or is_plain


def is_gaussian(model: Model) -> TypeGuard[Gaussian]:
    return draws_as(model, Gaussian)


def _spread(model: Any) -> float:
    """Its standard deviation outside its special rows."""
    if is_planted(model):
        return 1.0
    if not is_gaussian(model):
        _refuse_unknown(model)
    mix = model._pipeline.mix
    readout = model._pipeline.readout
    if mix.ndim > 1 or readout.ndim > 1 or np.ptp(np.abs(mix * readout)) > 0:
        raise NoReductionError("a Gaussian's covariance is not a multiple of the identity")
    return float(abs(mix[0] * readout[0]))


def _special_rows(model: Model) -> Array:
    return model._basis if is_planted(model) else model.mean()[None]


def _within(model: Model, basis: Array) -> Model:
    inside = dots(_special_rows(model), basis)
    if is_planted(model):
        return coordinate_model(model._law.embedded(inside))
    return Gaussian(mean=inside[0], cov=_spread(model) ** 2)


def with_rows(teacher: Any, rows: Array) -> Any:
    if isinstance(teacher, MultiIndex):
        return MultiIndex(rows, teacher.link)
    return teacher._with_first_layer(rows)


def _refuse_unknown(source: Any) -> NoReturn:
    raise NoReductionError(
        f"a {type(source).__name__} is not known to be isotropic noise outside a few directions"
    )
