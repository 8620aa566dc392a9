"""Weight decay, for `ParamAttr(regularizer=...)` or an optimizer's `regularization`.

A sparse gradient stays sparse: only the rows in the batch decay, each once however often it occurs.
"""

from ._calls import suggests_keywords
from ._graph._program import Variable
from ._types import VarType

__all__ = ["L1Decay", "L1DecayRegularizer", "L2Decay", "L2DecayRegularizer"]


class _Regularizer:
    _by_sign: bool

    @suggests_keywords
    def __init__(self, regularization_coeff: float = 0.0) -> None:
        if not 0 <= regularization_coeff < float("inf"):
            raise ValueError(f"regularization_coeff cannot be {regularization_coeff}")
        self._coefficient = regularization_coeff

    def _added_to(self, gradient: Variable, parameter: Variable) -> Variable:
        """The executor knows these ops over a SelectedRows, and fuses them into the update."""
        program = parameter.block.program

        def call(type: str, **arguments: object) -> Variable:
            name = program._fresh_name(f"{parameter.name}_decay")
            out = program.global_block().create_var(name, type=gradient.type)
            program._append(type, {"Out": out, **arguments})
            return out

        weights, is_sparse = parameter, gradient.type == VarType.SELECTED_ROWS
        if is_sparse:
            gradient = call("merge_selected_rows", X=gradient)
            weights = call("concat_rows", W=parameter, Ids=gradient, absent_as_zeros=True)
        if self._by_sign:
            weights = call("sign", X=weights)
        decay = call("scale", X=weights, scale=self._coefficient)
        return call("sum", X=[gradient, decay], by_position=is_sparse)


class L2Decay(_Regularizer):
    """Adds `regularization_coeff` times each weight to its gradient."""

    _by_sign = False


class L1Decay(_Regularizer):
    """Adds `regularization_coeff` times each weight's sign to its gradient."""

    _by_sign = True


L1DecayRegularizer, L2DecayRegularizer = L1Decay, L2Decay


def _checked(regularizer: object) -> _Regularizer | None:
    if not isinstance(regularizer, _Regularizer | None):
        raise TypeError(f"expected a regularizer such as L2Decay(0.01), not {regularizer!r}")
    return regularizer
