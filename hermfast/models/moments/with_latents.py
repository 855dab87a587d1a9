"""The Gaussian latents z behind a model's inputs x, and their covariance with x."""

import numpy as np

from hermfast.models.base import Model, draws_as
from hermfast.models.inputs.gaussian import Gaussian, GaussianEquivalent
from hermfast.models.inputs.generator import TanhGenerator
from hermfast.models.inputs.hermite_model import HermiteModel
from hermfast.models.inputs.hidden_manifold import HiddenManifold
from hermfast.models.inputs.joint_gaussian import JointGaussian
from hermfast.models.inputs.nlgp import NLGP
from hermfast.models.moments import units
from hermfast.models.moments.covariance import dense, times
from hermfast_kernels.types import Array


def latents_of(model: Model) -> Gaussian:
    """The model whose rows, under the same key, are the latents of this one's."""
    if draws_as(model, JointGaussian):
        return model._latents
    if draws_as(model, GaussianEquivalent):
        if model._pipeline.private_latents:
            return latents_of(model.source)
        raise ValueError(
            'on="latents" cannot be used with the Gaussian equivalent of a model whose F is '
            "diagonal or absent: it does not keep the covariance of x with z. Label the model "
            "itself, and take the task's gaussian_equivalent()"
        )
    if draws_as(model, HermiteModel):
        return Gaussian(dim=model.latents, mean=model.latent_mean, cov=model.latent_cov)
    if draws_as(model, HiddenManifold):
        return Gaussian(dim=model.latents)
    if draws_as(model, TanhGenerator):
        return Gaussian(dim=model.F.shape[1])
    if draws_as(model, NLGP):
        return Gaussian(cov=model._correlation_on(model.shape))
    if draws_as(model, Gaussian):
        return Gaussian(dim=model.dim)
    raise ValueError(
        f'on="latents" needs inputs that are made from latents z, and {type(model).__name__} has '
        'none; use on="inputs", or a HiddenManifold, HermiteModel, TanhGenerator, NLGP, Gaussian '
        "or JointGaussian"
    )


def cov_with_latents(model: Model, latents: Gaussian) -> Array:
    """Cov(x, z), (dim, latents), or a vector if it is diagonal."""
    return times(_mean_jacobian(model), latents._pipeline.mix)


def equivalent_with_latents(model: Model, latents: Gaussian) -> Model:
    """The Gaussian equivalent that also has the model's covariance with its latents."""
    equivalent = model.gaussian_equivalent()
    is_mixed = isinstance(equivalent, GaussianEquivalent) and equivalent._pipeline.private_latents
    if equivalent is model or is_mixed:
        return equivalent
    return JointGaussian(
        cov=equivalent.cov(),
        cross_cov=dense(cov_with_latents(model, latents)),
        mean=equivalent.mean(),
        latent_cov=latents._cov,
        latent_mean=latents.mean(),
    )


def _mean_jacobian(model: Model) -> Array:
    """E[∂x/∂ξ] for the standard normals behind z. By Stein's lemma it is Cov(x, ξ)."""
    if isinstance(model, HiddenManifold):
        return model._layers.linear_part(model._moments.slope)
    if isinstance(model, TanhGenerator):
        return model._first_layer.linear_part(model.scale * model._moments.slope)
    assert isinstance(model, NLGP | HermiteModel | Gaussian)
    pipeline = model._pipeline
    if isinstance(model, NLGP):
        return pipeline.mix * pipeline.erf_scale * 2 / np.sqrt(np.pi * (1 + model.gain**2))
    slope = np.vstack([units.derivatives(pipeline), 0 * pipeline.shift])[1]
    linear = pipeline.linear_part(slope)
    return linear[..., : linear.shape[-1] - pipeline.private_latents]
