"""Finds the best items for any number of users, with all threads or on a GPU."""

import functools
import threading

import numpy as np

import sparsefluid as fluid

from .._dataset._pairs import Pairs
from .._reading._samples import Integers
from ._metrics import Metrics
from ._towers import TowerSettings, Vectors, run_alone, serving

MEASURED_K = 20
_RESULTS_IN_A_RUN = 1 << 18

_Bags = tuple[Integers, Integers]


def as_queries(users: Vectors, settings: TowerSettings) -> Vectors:
    """Returns the queries for users' final vectors. Zeros ask for the popular items."""
    return run_alone(serving(settings, has_features=False), {"user.rows": users}, "user.vectors")


def as_candidates(items: Vectors, counts: Integers, settings: TowerSettings) -> Vectors:
    feed = {"item.rows": items, "item.counts": counts}
    return run_alone(serving(settings, has_features=False), feed, "item.vectors")


def assumed_counts(pairs: Pairs) -> Integers:
    """Returns each item's number of users. One with features and no pair gets the usual count."""
    counts = pairs.item_counts
    return np.where((counts == 0) & pairs.items.has_features, usual_count(pairs), counts)


def usual_count(pairs: Pairs) -> int:
    """Returns the mean number of users of the items that have any."""
    return len(pairs) // max(int(np.count_nonzero(pairs.item_counts)), 1)


class ItemIndex:
    """An exact search. Any number of threads may use one."""

    def __init__(self, keys: Integers, vectors: Vectors, place: fluid.CPUPlace | fluid.CUDAPlace):
        self.keys, self.vectors, self._place, self._own = keys, vectors, place, threading.local()

    def search(self, queries: Vectors, k: int, excluded: _Bags) -> tuple[Vectors, Integers]:
        """Returns scores and keys, as [queries, up to k]. A place with no item scores -inf."""
        if (k := min(k, len(self.keys))) == 0 or len(queries) == 0:
            return np.empty((len(queries), k), np.float32), np.empty((len(queries), k), np.int64)
        if not hasattr(self._own, "executor"):
            self._own.executor, self._own.scope = fluid.Executor(self._place), fluid.Scope()
        program, results = _searching(self.vectors.shape[1], _rounded_up(k)), ["scores", "found"]
        (keys, offsets), size, parts = excluded, max(1, _RESULTS_IN_A_RUN // k), []
        for at in range(0, len(queries), size):
            own = offsets[at : at + size + 1]
            feed = {"queries": queries[at : at + size], "items": self.vectors, "keys": self.keys}
            feed["excluded"] = keys[own[0] : own[-1]], own - own[0]
            parts.append(self._own.executor.run(program, feed, results, scope=self._own.scope))
        scores, found = (np.concatenate(its)[:, :k] for its in zip(*parts, strict=True))
        return scores, found

    def metrics(self, queries: Vectors, seen: _Bags, wanted: _Bags) -> Metrics:
        """Returns the recall and the NDCG. Requires that each query wants an item."""
        names = f"recall@{MEASURED_K}", f"ndcg@{MEASURED_K}"
        if len(queries) == 0:
            return dict.fromkeys(names)
        found = self.search(queries, MEASURED_K, seen)[1]
        found = np.pad(found, [(0, 0), (0, MEASURED_K - found.shape[1])], constant_values=-1)
        figures = fluid.metrics.recall_at_k(found, wanted), fluid.metrics.ndcg_at_k(found, wanted)
        return dict(zip(names, figures, strict=True))


def metrics_beside_popular(
    index: ItemIndex, queries: Vectors, known: Pairs, users: Integers, wanted: _Bags
) -> Metrics:
    """Measures the index, and a ranking by popularity. Both leave out users' `known` items."""
    seen, counts = known.items_of(users), known.item_counts.astype(np.float32)
    popular = ItemIndex(known.items.keys, counts[:, None], fluid.CPUPlace())
    baseline = popular.metrics(np.ones((len(users), 1), np.float32), seen, wanted)
    return index.metrics(queries, seen, wanted) | {f"popular_{k}": v for k, v in baseline.items()}


def _rounded_up(k: int) -> int:
    """Rounds k up to one of a few sizes, since each size has a program."""
    return k if k <= 2 * MEASURED_K else 1 << (k - 1).bit_length()


@functools.cache
def _searching(width: int, k: int) -> fluid.Program:
    """Builds the search without `layers`, whose default program another thread may be using."""
    block = (program := fluid.Program()).global_block()
    inputs = {
        "Query": block.create_var("queries", [-1, width]),
        "W": block.create_var("items", [-1, width]),
        "Keys": block.create_var("keys", [-1, 1], "int64"),
        "Exclude": block.create_var("excluded", [-1, 1], "int64", lod_level=1),
    }
    block.append_op("search_top_k", inputs, {"Scores": "scores", "Found": "found"}, {"k": k})
    return program
