"""Whether a loss is a mean or a sum over its batch."""

from .. import _native
from ._program import Op, Program

# The power of the batch's size that a value is proportional to, or None if there is none.
Power = int | None

_ADD_UP = {"reduce_sum", "squared_l2_norm", "size", "shape", "matmul"}
_AVERAGE = {"mean", "reduce_mean"}
# Scaling all their inputs scales their output alike.
_LINEAR = {
    *("reduce_sum", "mean", "reduce_mean", "sum", "elementwise_add", "elementwise_sub", "scale"),
    *("assign", "cast", "slice", "reshape2", "squeeze2", "unsqueeze2"),
}


def power_of_batch_size(program: Program, loss: str) -> Power:
    """Returns 0 for a mean over the samples, or a ratio of sums, and 1 for a sum.

    Returns None if the loss mixes the two, or if the ops do not show which it is.
    """
    powers: dict[str, Power] = {}
    shapes: set[str] = set()
    for op in map(Op, program._native.ops()):
        slots = [slot.name for slot in _native.schema(op.type).inputs if not slot.gives]
        inputs = [name for slot in slots for name in op.input(slot)]
        power = _combined(op.type, [powers.get(name, 0) for name in inputs])
        if op.type == "slice" and inputs[0] in shapes and op.attr("starts") != [0]:
            power = 0
        elif op.type == "shape":
            shapes.update(op.output("Out"))
        reads_batch = any(_has_samples(program, name) for name in inputs)
        for name in (name for names in op._desc.outputs.values() for name in names):
            joins_samples = reads_batch and not _has_samples(program, name)
            powers[name] = _over_samples(op.type, power) if joins_samples else power
        if loss in powers:
            break
    return powers.get(loss)


def _has_samples(program: Program, name: str) -> bool:
    return -1 in program._native.var(name).shape


def _combined(type: str, inputs: list[Power]) -> Power:
    known = [power for power in inputs if power is not None]
    if len(known) < len(inputs):
        return None
    if type == "elementwise_mul":
        return sum(known)
    if type == "elementwise_div":
        return known[0] - known[1]
    if not any(known):
        return 0
    return known[0] if type in _LINEAR and len(set(known)) == 1 else None


def _over_samples(type: str, power: Power) -> Power:
    if type in _AVERAGE:
        return power
    return power + 1 if power is not None and type in _ADD_UP else None
