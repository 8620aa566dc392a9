"""Writes each column's rows to a Parquet file, beside their ids."""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import sparsefluid as fluid

from .._models._saved import SavedModel
from .._reading._recipe import Column
from .._serving._scorer import ProgramScorer
from ._outputs import new_files

_LONGEST_NAME = 200


def export(folder: Path, out: Path, overwrite: bool) -> list[dict[str, object]]:
    """Returns each file's column, path and number of rows."""
    model, table, all_ids = SavedModel.read(
        folder, lambda saved: (saved.description, ProgramScorer.of(saved, "cpu").table, saved.ids())
    )
    width = table.lookup([]).shape[1] - 1
    fields = {"id": pa.string(), "weight": pa.float32()}
    schema = pa.schema(fields | ({"vector": pa.list_(pa.float32(), width)} if width else {}))
    written: list[dict[str, object]] = []
    with new_files(out, out, overwrite) as staging:
        for column in model.recipe.with_role("id", "bag", "number"):
            path, count = _unused_path(staging, column.name), 0
            with pq.ParquetWriter(path, schema) as writer:
                for ids in _buckets(column) if column.role == "number" else _ids(column, all_ids):
                    ids = ids.filter(table.contains(ids["key"].to_numpy()))
                    rows = table.lookup(ids["key"].to_numpy())
                    arrays = [ids["id"].cast(pa.string()), rows[:, 0]]
                    if width:
                        arrays.append(pa.FixedSizeListArray.from_arrays(rows[:, 1:].ravel(), width))
                    writer.write_batch(pa.record_batch(arrays, schema))
                    count += len(ids)
            written.append({"column": column.name, "file": str(out / path.name), "rows": count})
    return written


def _unused_path(folder: Path, name: str) -> Path:
    stem = quote(name, safe=" ")[:_LONGEST_NAME]
    stems = itertools.chain([stem], (f"{stem}#{number}" for number in itertools.count(1)))
    return next(path for stem in stems if not (path := folder / f"{stem}.parquet").exists())


def _ids(
    column: Column, all_ids: Callable[[], Iterator[pa.RecordBatch]]
) -> Iterator[pa.RecordBatch]:
    is_its_own = pc.field("namespace") == column.namespace
    for batch in all_ids():
        if len(own := batch.filter(is_its_own)) > 0:
            yield own


def _buckets(column: Column) -> Iterator[pa.RecordBatch]:
    lists = [(f"[{at}]", edges) for at, edges in enumerate(column.position_edges)]
    for position, edges in lists or [("", column.edges)]:
        bounds = [-np.inf, *edges, np.inf]
        keys = fluid.features.bucket_keys(column.namespace + position, bounds[:-1], edges)
        ids = [f"{position} [{low}, {high})".lstrip() for low, high in itertools.pairwise(bounds)]
        yield pa.record_batch({"key": keys, "id": ids})
