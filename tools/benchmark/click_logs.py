"""Generated click logs, shaped as Criteo's."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from .cells import draw_ids, keys_of
from .peers import trainer_peer as peer

_ROWS_IN_A_PIECE = 100_000
_CARDINALITIES = np.geomspace(4, 2_000_000, peer.IDS).astype(int)


def write_log(path: Path, rows: int, for_vowpal_wabbit: bool = False) -> Path:
    options = pa.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    with path.open("wb") as file:
        for piece in map(draw_log, range(rows // _ROWS_IN_A_PIECE)):
            pa.csv.write_csv(
                _as_vowpal_wabbits(piece) if for_vowpal_wabbit else piece, file, options
            )
    return path


def _as_vowpal_wabbits(piece: pa.Table) -> pa.Table:
    """Its lines, with each count already in a bucket, as Criteo's are usually prepared for it."""
    labels, *columns = piece.columns
    for at in range(peer.NUMBERS):
        columns[at] = pc.floor(pc.multiply(pc.log1p(columns[at]), 4)).cast(pa.string())
    words = [pc.binary_join_element_wise(f"c{at}", cells, "_") for at, cells in enumerate(columns)]
    start = pc.if_else(pc.equal(labels, 1), "1 |", "-1 |")
    return pa.table({"line": pc.binary_join_element_wise(start, *words, " ", null_handling="skip")})


def draw_log(seed: int) -> pa.Table:
    """Shaped as Criteo's: a label, counts and hex ids, some missing. Each nudges the label."""
    random, count = np.random.default_rng(seed), _ROWS_IN_A_PIECE
    logits, columns = np.full(count, -1.2), []
    for i in range(peer.NUMBERS):
        sizes = random.normal(size=count)
        logits += 0.1 * sizes
        columns.append(pa.array(np.exp(sizes + i / 2).astype(int), mask=random.random(count) < 0.2))
    for i, cardinality in enumerate(_CARDINALITIES):
        keys = keys_of(
            draw_ids(count, cardinality, "skewed", seed * peer.IDS + i + 1000) + (i << 32)
        )
        logits += keys / 2.0**65
        digits = pa.py_buffer(keys.astype(np.uint32).tobytes().hex().encode())
        ids = pa.FixedSizeBinaryArray.from_buffers(pa.binary(8), count, [None, digits])
        columns.append(pc.if_else(random.random(count) < i % 3 / 10, None, ids.cast(pa.string())))
    clicks = (random.logistic(size=count) < logits).astype(int)
    return pa.table([clicks, *columns], names=list(map(str, range(1 + len(columns)))))
