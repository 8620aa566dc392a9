"""Chooses which variables are sharded over the ranks. The passes do the rest."""

from typing import Any

from .. import _native
from .._runtime._process_group import ProcessGroup
from ._program import Program

Sharding = dict[str, _native.ShardSpec]


def sharding_of(program: Program) -> Sharding | None:
    """A clone from before `minimize` has none of its own, but shares the startup program."""
    own = program._native.sharding
    return program._startup._native.sharding if own is None and program._startup else own


def group_to_load(program: Program, scope: _native.Scope) -> ProcessGroup:
    """Shards the scope, as running the program would."""
    if (sharding := sharding_of(program)) is not None:
        scope.divide(sharding)
    return ProcessGroup.of(scope)


def shard(program: Program) -> None:
    """Marks the program as sharded, and its startup program, which then makes a rank's own rows."""
    startup = program._startup or Program()
    sharding = _tables_of(program, startup)
    sharding |= {
        state: sharding[parameter]
        for state, parameter in program._kept_by_row_of.items()
        if parameter in sharding
    }
    group = ProcessGroup.world()
    with group.together("minimize"):
        program._native.sharded(sharding, [])  # So that what cannot be sharded is refused now.
        group.agree(f"a call to minimize\n{program._native}{startup._native}")
    program._native.sharding = sharding
    startup._native.sharding = (startup._native.sharding or {}) | sharding


def _tables_of(program: Program, startup: Program) -> Sharding:
    bounds: dict[str, Any] = {
        op.outputs["Out"][0]: (op.attrs["min_count"], op.attrs["max_keys"], op.attrs["eviction"])
        for op in startup._native.ops()
        if op.type == "create_table"
    }
    tables = {}
    for op in program._native.ops():
        if op.type != "lookup_sparse_table" and not op.attrs.get("is_distributed"):
            continue
        table = program._native.var(op.inputs["W"][0])
        if table.kind == _native.VarKind.SELECTED_ROWS:
            policy = bounds.get(table.name, (1, 0, "lru"))
            tables[table.name] = _native.ShardSpec.by_partition(*policy)
        elif table.persistable and table.shape[0] >= _native.process_group().size:
            tables[table.name] = _native.ShardSpec.by_range(table.shape[0])
    return tables
