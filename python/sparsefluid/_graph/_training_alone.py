"""Tells the ranks of a job when each of them trains a model of its own."""

import atexit
import warnings

from .. import _native
from .._calls import user_line
from ._program import Program, Variable
from ._sharding import sharding_of


def has_optimizer(parameter: Variable) -> bool:
    return parameter.block.program._first_to_write("ParamOut", parameter.name) is not None


def warn_if_trained_alone(program: Program) -> None:
    """Warns only at exit while a gradient lacks an optimizer, as a distributed one may follow."""
    if _native.process_group().size == 1 or sharding_of(program) is not None:
        return
    block = program.global_block()
    updated = [has_optimizer(p) for p in block.all_parameters() if block.has_var(f"{p.name}@GRAD")]
    if not any(updated):
        return
    if all(updated):
        _warn_unless_sharded(program, user_line())
    else:
        atexit.register(_warn_unless_sharded, program, user_line())


def _warn_unless_sharded(program: Program, line: str) -> None:
    if sharding_of(program) is None:
        warnings.warn(
            f"the job has {_native.process_group().size} ranks, but the program has no distributed "
            "optimizer, so each rank trains a model of its own. To train one model, wrap the "
            f"optimizer in fluid.distributed.distributed_optimizer\n  found at {line}",
            RuntimeWarning,
            stacklevel=1,
        )
