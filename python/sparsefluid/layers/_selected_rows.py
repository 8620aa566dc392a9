"""Layers over SelectedRows, such as sparse gradients."""

from collections.abc import Sequence

from .. import unique_name
from .._graph._program import Variable, call_op, default_main_program, new_output
from .._types import VarType
from ._building import layer, layer_of, outputs_of, unary


@layer
def sum(x: Variable | Sequence[Variable], *, merge: bool = True) -> Variable:
    """Adds any mix of tensors and SelectedRows.

    Only SelectedRows give a SelectedRows: with distinct, ascending ids, or without `merge` the
    inputs' rows in turn.
    """
    return call_op("sum", X=x, merge=merge)


@layer
def sums(input: Sequence[Variable], out: Variable | None = None) -> Variable:
    """`sum` into `out`, which may be one of the inputs."""
    return call_op("sum", X=input, Out=out)


@layer
def split_selected_rows(
    x: Variable,
    height_sections: Sequence[int] | None = None,
    rows_sections: Sequence[int] | None = None,
) -> list[Variable]:
    """Cuts a SelectedRows into one for each section, keeping the order and the repeats.

    `rows_sections` cuts by position. `height_sections` gives the heights, and alone it cuts by id
    range, with ids counted from the start of their range.
    """
    sections = rows_sections if rows_sections is not None else height_sections
    if sections is None or len(sections) == 0:
        raise ValueError("split_selected_rows needs height_sections or rows_sections")
    return outputs_of(
        "split_selected_rows",
        ["Out"] * len(sections),
        X=x,
        height_sections=height_sections,
        rows_sections=rows_sections,
    )


@layer
def concat_rows(w: Variable, ids: Variable, *, as_selected_rows: bool = False) -> Variable:
    """The rows of the table `w` that the SelectedRows `ids` names, repeats kept."""
    kind = VarType.SELECTED_ROWS if as_selected_rows else VarType.LOD_TENSOR
    name = new_output(unique_name.generate("concat_rows"))
    out = default_main_program().global_block().create_var(name, type=kind)
    return call_op("concat_rows", W=w, Ids=ids, Out=out)


merge_selected_rows = layer_of(
    unary, "merge_selected_rows", "Adds up the rows that share an id, and sorts the ids."
)
get_tensor_from_selected_rows = layer_of(
    unary, "get_tensor_from_selected_rows", "The value of a SelectedRows: a row for each id."
)
