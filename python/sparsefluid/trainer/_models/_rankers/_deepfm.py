"""DeepFM: a factorization machine beside hidden layers over the same rows."""

from sparsefluid import Variable

from .._ranker import Inputs, Ranker


def _terms(inputs: Inputs) -> list[Variable]:
    shallow = inputs.mixed([inputs.weight_sum(), inputs.pair_sum()])
    return [*shallow, inputs.deep(inputs.flat_rows())]


RANKER = Ranker(_terms, settings=("width", "hidden", "precision"), layers=("deep",), turn_in_auto=1)
