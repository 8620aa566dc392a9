"""Notices when ranks assign or erase different keys, which would miss the rows of other owners.

A handle changes only its own rank's shard, and is never a collective. The table keeps a digest
of the keys, and the ranks compare those at their next lookup or save.
"""

from collections.abc import Sequence
from typing import Any

from ... import _native, core
from ..._runtime._process_group import ProcessGroup
from .._devices import on_current_stream
from .._parameter import TableParameter

_INTENT = "a check after table.assign or table.erase, which every rank must call on a sharded table"


class ShardHandle(core.Table):
    """The handle of a sharded table. It records that it was asked to change some keys."""

    _parameter: TableParameter

    @staticmethod
    def on(parameter: TableParameter) -> "ShardHandle":
        handle = object.__new__(ShardHandle)
        handle._variable, handle._parameter = parameter.table, parameter
        return handle

    def assign(self, keys: Any, rows: Any) -> None:
        super().assign(keys, rows)
        self._parameter.is_edited = True

    def erase(self, keys: Any) -> int:
        count = super().erase(keys)
        self._parameter.is_edited = True
        return count


def require_same_edits(group: ProcessGroup, tables: Sequence[TableParameter]) -> None:
    """If this rank has edited a table, makes a collective, which fails unless the others have too.

    Ranks may assign different keys only if each owns all of those that it assigned.
    """
    edited = {number: table for number, table in enumerate(tables) if table.is_edited}
    if not edited:
        return
    own = {}
    for number, table in edited.items():
        table.is_edited, count = False, table.key_count()
        with on_current_stream(table.home):
            digest = _native.keep_own_keys(group.native, table.table)
        own[number] = digest, count - table.key_count()
    reports = group.all_gather(f"{_INTENT}: tables {list(edited)}", own)
    for number in edited:
        digests, dropped = zip(*(report[number] for report in reports), strict=True)
        if len(set(digests)) > 1 and any(dropped):
            raise _native.CollectiveError(
                "the ranks assigned different keys to a sharded table, and a rank cannot keep a "
                "key that it does not own. Assign the same keys on every rank, or assign them "
                "before you wrap the model"
            )
