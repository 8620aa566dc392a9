"""DCN V2: the ids' weights, beside hidden layers and cross layers with matrices of low rank."""

from sparsefluid import Variable

from .._ranker import Inputs, Ranker

_CROSS_LAYERS, _CROSS_RANK = 2, 32


def _terms(inputs: Inputs) -> list[Variable]:
    terms = inputs.mixed([inputs.weight_sum()])
    crossed = first = inputs.flat_rows()
    terms.append(inputs.deep(first))
    for i in range(_CROSS_LAYERS):
        narrow = inputs.dense(f"cross.{i}.down", crossed, _CROSS_RANK, bias=False)
        crossed = first * inputs.dense(f"cross.{i}.up", narrow, first.shape[1]) + crossed
    return [*terms, inputs.dense("cross.out", crossed, inputs.heads, bias=False)]


RANKER = Ranker(
    _terms, settings=("width", "hidden", "precision"), layers=("deep", "cross"), turn_in_auto=2
)
