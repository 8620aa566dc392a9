"""Stops the processes of a job from each training a model of its own by mistake."""

from .. import _native
from .._launchers import HOW_TO_TRAIN_APART, processes_sharing_a_model
from ._program import Program, Variable
from ._sharding import sharding_of


def has_optimizer(parameter: Variable) -> bool:
    return parameter.block.program._first_to_write("ParamOut", parameter.name) is not None


def check_new_updates(program: Program) -> None:
    """If a gradient still lacks an optimizer, a distributed one may follow, so the run decides."""
    program._may_train_alone = True
    block = program.global_block()
    if _trains_alone(program) and all(
        has_optimizer(p) for p in block.all_parameters() if block.has_var(f"{p.name}@GRAD")
    ):
        _refuse()


def check_first_run(program: Program) -> None:
    if _trains_alone(program) and any("ParamOut" in op.outputs for op in program._native.ops()):
        _refuse()
    program._may_train_alone = False


def _trains_alone(program: Program) -> bool:
    return sharding_of(program) is None and processes_sharing_a_model() > 1


def _refuse() -> None:
    remedy = "wrap the optimizer in fluid.distributed.distributed_optimizer"
    if _native.process_group().size == 1:
        remedy = f"call fluid.distributed.init() first, and in a script of your own, {remedy}"
    raise _native.Error(
        f"the job has {processes_sharing_a_model()} processes, but the program has no distributed "
        f"optimizer, so each would train a model of its own. To train one model, {remedy}. "
        f"{HOW_TO_TRAIN_APART}"
    )
