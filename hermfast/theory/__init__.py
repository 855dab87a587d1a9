"""What to expect from learners, and the best that any can do, to draw over simulations."""

from hermfast.theory.bayes_limit import Bayes, bayes
from hermfast.theory.dynamics import drift, fastica_overlap, trajectory
from hermfast.theory.exponents import generative_exponent, information_exponent
from hermfast.theory.likelihood import likelihood_coefficients, likelihood_ratio, low_degree_norm
from hermfast.theory.linear_limit import BestLinear, best_linear
from hermfast.theory.losses import loss_coefficients, population_loss
from hermfast.theory.ridge_regression import Ridge, ridge
from hermfast.theory.state_evolution import state_evolution

__all__ = [
    "Bayes",
    "BestLinear",
    "Ridge",
    "bayes",
    "best_linear",
    "drift",
    "fastica_overlap",
    "generative_exponent",
    "information_exponent",
    "likelihood_coefficients",
    "likelihood_ratio",
    "loss_coefficients",
    "low_degree_norm",
    "population_loss",
    "ridge",
    "state_evolution",
    "trajectory",
]
