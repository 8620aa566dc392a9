"""Loading into tables whose settings the files do not record."""

import contextlib
from collections.abc import Iterator

from .. import _native
from .._graph._program import Program


@contextlib.contextmanager
def tables_as_declared(
    program: Program,
    declared: list[_native.VarDesc],
    scope: _native.Scope,
    place: _native.Place,
    only_tiered: bool,
) -> Iterator[None]:
    """Makes those of the tables that the scope lacks, as the startup program would have.

    A checkpoint records all but the memory limit, so it needs only the tiered ones made.
    """
    startup, made = program._startup, []
    try:
        for var in declared:
            op = startup._first_to_write("Out", var.name) if startup else None
            if op is None or op.type != "create_table":
                continue
            if only_tiered and not op.attrs["memory_limit"]:
                continue
            if (held := scope.find_var(var.name)) is None or not held.has_value:
                made.append(scope.persistent_var(var.name))
                _native.run_op(op, scope, place)
        yield
    except BaseException:
        for variable in made:
            variable.become(_native.Variable())
        raise
