"""A factorization machine: the ids' weights, and the dot product of each pair of their vectors."""

from sparsefluid import Variable

from .._ranker import Inputs, Ranker


def _terms(inputs: Inputs) -> list[Variable]:
    return inputs.mixed([inputs.weight_sum(), inputs.pair_sum()])


RANKER = Ranker(_terms, settings=("width",))
