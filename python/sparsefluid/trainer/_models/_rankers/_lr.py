"""Logistic or linear regression: the sum of the ids' weights."""

from sparsefluid import Variable

from .._ranker import Inputs, Ranker


def _terms(inputs: Inputs) -> list[Variable]:
    return inputs.mixed([inputs.weight_sum()])


# Weights alone bear a higher rate than vectors do.
RANKER = Ranker(_terms, turn_in_auto=3, rate_factor=2.5)
