"""A case for every op, forward and with its gradient. Each table has a line or two for an op."""

from . import arithmetic, models, moves, sequences

FAMILIES = arithmetic.FAMILIES | moves.FAMILIES | sequences.FAMILIES | models.FAMILIES
CASES = [case for family, ops in FAMILIES.items() for op in ops for case in op.cases(family)]

_OPTIMIZERS = "adagrad", "adam", "ftrl", "momentum", "rowwise_adagrad", "sgd"
WITHOUT_CASES = dict.fromkeys(_OPTIMIZERS, "the family `steps` times it") | {
    "create_table": "it makes an empty table",
}
