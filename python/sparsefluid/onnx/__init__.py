"""Writes a program as an ONNX model. It requires the `onnx` extra. See docs/onnx.md."""

from collections.abc import Sequence

from .._calls import suggests_keywords
from .._graph._op_desc import names_of
from .._graph._program import Program, Variable
from .._runtime._paths import PathLike, local_path
from ..core import Scope
from ..io._arguments import program_or_default, scope_or_global

__all__ = ["export"]


@suggests_keywords
def export(
    path: PathLike,
    feeded_var_names: Sequence[Variable | str] | Variable | str,
    target_vars: Sequence[Variable | str] | Variable | str,
    main_program: Program | None = None,
    *,
    overwrite: bool = False,
    scope: Scope | None = None,
) -> None:
    """Writes the ops that lead from the feeds to the targets, set for test, with their weights.

    Inputs and outputs have their variables' names, and a ragged one has `NAME.offsets` beside it.
    Weights of over 1 GiB in all go in a second file, whose name is `path` with `.data` added.

    One error names all the ops that have no ONNX form. To replace any file but an export with the
    same inputs and outputs, pass `overwrite`. In a job, every rank makes the call.
    """
    try:
        from ._files import write_program
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError("ONNX is an extra: pip install 'sparsefluid[onnx]'") from error
    program, feeds = program_or_default(main_program), names_of(feeded_var_names)
    write_program(
        local_path(path), program, feeds, names_of(target_vars), scope_or_global(scope), overwrite
    )
