"""users.parquet and items.parquet, which docs/formats.md defines."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from .._dataset._entities import Entities
from .._dataset._pairs import Pairs
from .._errors import InputError
from .._reading._samples import as_arrow, as_lists, offsets_and_items

USERS, ITEMS = "users.parquet", "items.parquet"


@dataclass(frozen=True)
class Catalog:
    """The pairs that a model was trained on, and the text of their users' and items' ids."""

    pairs: Pairs
    user_ids: pa.Array
    item_ids: pa.Array

    @staticmethod
    def read(content_of: Callable[[str], bytes], folder: Path) -> "Catalog":
        try:
            users, items = (_columns_in(content_of(name)) for name in (USERS, ITEMS))
            offsets, numbers = offsets_and_items(users["items"])
            owners = np.repeat(np.arange(len(offsets) - 1, dtype=np.int32), np.diff(offsets))
            weights = offsets_and_items(users["weights"])[1]
            pairs = Pairs(_entities_in(users), _entities_in(items), owners, numbers, weights)
            if len(weights) != len(numbers) or len(pairs.item_counts) != len(pairs.items):
                raise ValueError("they do not fit each other")
            return Catalog(pairs, users["id"], items["id"])
        except InputError:
            raise
        except (pa.ArrowException, OSError, KeyError, ValueError) as error:
            raise InputError(f"cannot read {USERS} and {ITEMS} in {folder}: {error}") from None

    def files(self) -> dict[str, bytes]:
        pairs = self.pairs
        own = {"items": pairs.item_numbers, "weights": pairs.weights}
        lists = {name: as_lists(pairs.offsets, values) for name, values in own.items()}
        return {
            USERS: _as_parquet(_columns_of(pairs.users, self.user_ids) | lists),
            ITEMS: _as_parquet(_columns_of(pairs.items, self.item_ids)),
        }


def _columns_of(entities: Entities, ids: pa.Array) -> dict[str, pa.Array]:
    about = {"features": entities.features, "factors": entities.factors}
    return {"key": as_arrow(entities.keys), "id": ids} | about


def _entities_in(columns: dict[str, pa.Array]) -> Entities:
    return Entities(columns["key"].to_numpy(), columns["features"], columns["factors"])


def _as_parquet(columns: dict[str, pa.Array]) -> bytes:
    pq.write_table(pa.table(columns), sink := pa.BufferOutputStream(), write_statistics=False)
    return bytes(sink.getvalue())


def _columns_in(content: bytes) -> dict[str, pa.Array]:
    table = pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
    return {name: table[name].combine_chunks() for name in table.column_names}
