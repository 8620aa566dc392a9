"""A field-weighted factorization machine: each pair of fields has a weight on its dot product.

A pair's weight is 1 plus a learnt difference that starts at 0, so the model starts as `fm`.
"""

from sparsefluid import Variable, layers

from ..._errors import InputError
from .._ranker import Inputs, Ranker, sum_of_each_row

_LAYER = "field_pairs"
_MOST_FIELDS = 2048  # Its weights, and the work for a sample, grow with the square.
_PACE = 10  # The dense layers' rate suits weights that are far smaller than 1.


def _terms(inputs: Inputs) -> list[Variable]:
    rows, heads, width = inputs.rows(), inputs.heads, inputs.width
    fields = rows.shape[1]
    if fields > _MOST_FIELDS:
        raise InputError(f"--model fwfm takes up to {_MOST_FIELDS:,} fields, and not {fields:,}")
    vectors = layers.slice(
        layers.reshape(rows, [-1, fields, heads, 1 + width]), [3], [1], [1 + width]
    )
    # Each row has one component of all the fields' vectors, for one sample and one label.
    components = layers.reshape(layers.transpose(vectors, [0, 2, 3, 1]), [-1, fields])
    products = components * inputs.dense_from_zero(_LAYER, components, fields)
    differences = sum_of_each_row(layers.reshape(products, [-1, width * fields])) * _PACE
    return inputs.mixed([inputs.weight_sum(), inputs.pair_sum(), differences])


RANKER = Ranker(_terms, settings=("width", "precision"), layers=(_LAYER,))
