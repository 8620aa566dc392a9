"""Recall against time beside `implicit`'s ALS, and the exact search beside FAISS's flat index."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import faiss
import numpy as np
import scipy.sparse
from implicit.als import AlternatingLeastSquares
from threadpoolctl import threadpool_limits

import sparsefluid as fluid
from sparsefluid import layers, trainer

from ..timing import Result, median_ms, result, say
from .data import Split, pairs

K = 20
# The best of a grid, on a tenth of the CDs' training pairs. 1,024 factors gain nothing.
_ALS = {"regularization": 200, "alpha": 200}
_ALS_FACTORS, _ALS_ITERATIONS = (128, 512), 12
_OUR_RUNS = [(64, 1), (128, 1), (128, 3), (256, 3), (256, 6), (512, 6)]  # Widths and epochs.
_ITEMS, _WIDTH = 1_000_000, 64


class Point(NamedTuple):
    ms: float
    recall: float


def beside_als_and_faiss(device: str) -> Iterator[Result]:
    data = pairs()
    theirs = [point for factors in _ALS_FACTORS for point in _als(data, factors)]
    ours = [_ours(data, device, all_rows=True, width=w, epochs=n) for w, n in _OUR_RUNS]
    ours.append(_ours(data, device))
    best = max(theirs, key=lambda point: point.recall)
    if reaching := [point for point in ours if point.recall >= best.recall]:
        yield result("ALS's best recall", 0, data.name, "implicit", min(reaching).ms, best.ms)
    else:
        say(f"retrieval: we do not reach ALS's best recall, {best.recall:.4f}")
    yield from _searches(device)


def _shown(name: str, point: Point) -> Point:
    say(f"retrieval: {name:38}{point.ms / 1e3:7.1f} s   recall@{K} {point.recall:.4f}")
    return point


def _ours(data: Split, device: str, **options: Any) -> Point:
    """From the table to a saved model."""
    start = time.perf_counter()
    model = trainer.train(
        data.train,
        task="retrieval",
        user="user",
        item="item",
        device=device,
        progress=False,
        **options,
    )
    ms = (time.perf_counter() - start) * 1e3
    name = "ours, width {width}, {epochs} epochs".format(**options) if options else "our defaults"
    return _shown(name, Point(ms, model.evaluate(data.test)[f"recall@{K}"]))


def _als(data: Split, factors: int) -> Iterator[Point]:
    """Only its iterations are timed. A fit goes on from the factors that it has."""
    shape = [
        1 + max(its[name].max() for its in (data.train, data.test)) for name in ("user", "item")
    ]
    train, test = (
        scipy.sparse.csr_matrix((np.ones(len(its), np.float32), (its.user, its.item)), shape)
        for its in (data.train, data.test)
    )
    with threadpool_limits(1, "blas"):  # As it asks.
        model = AlternatingLeastSquares(
            factors, iterations=2, random_state=0, use_gpu=False, **_ALS
        )
    ms = 0.0
    for done in range(2, _ALS_ITERATIONS + 1, 2):
        with threadpool_limits(1, "blas"):
            start = time.perf_counter()
            model.fit(train, show_progress=False)
            ms += (time.perf_counter() - start) * 1e3
        found = _best_items(model.user_factors, model.item_factors, (train.indices, train.indptr))
        recall = fluid.metrics.recall_at_k(found, (test.indices, test.indptr))
        yield _shown(f"ALS, {factors} factors, {done} iterations", Point(ms, recall))


def _best_items(users: Any, items: Any, seen: tuple[Any, Any]) -> Any:
    with fluid.program_guard(program := fluid.Program(), fluid.Program()):
        both = fluid.data("users", users.shape), fluid.data("items", items.shape)
        excluded = layers.data("seen", [1], dtype="int64", lod_level=1)
        _, keys = layers.search_top_k(*both, K, excluded)
    feed = {"users": users, "items": items, "seen": tuple(it.astype(np.int64) for it in seen)}
    return fluid.Executor(fluid.CPUPlace()).run(program, feed, [keys])[0]


def _searches(device: str) -> Iterator[Result]:
    random, scope = np.random.default_rng(0), fluid.Scope()
    place = fluid.CUDAPlace(0) if device == "cuda" else fluid.CPUPlace()
    items = random.standard_normal((_ITEMS, _WIDTH), np.float32)
    (index := faiss.IndexFlatIP(_WIDTH)).add(items)
    with fluid.program_guard(program := fluid.Program(), fluid.Program()):
        table = layers.create_parameter(items.shape, "float32", "items")
        _, keys = layers.search_top_k(layers.data("queries", [_WIDTH]), table, K)
    scope.var("items").get_tensor().set(items, place)
    executor = fluid.Executor(place)

    def measured(count: int, calls: int) -> Result:
        queries = random.standard_normal((count, _WIDTH), np.float32)
        steps: dict[str, Any] = {
            "ours": lambda _: executor.run(program, {"queries": queries}, [keys], scope=scope)[0],
            "faiss": lambda _: index.search(queries, K)[1],
        }
        if np.mean(steps["ours"](0) == steps["faiss"](0)) < 0.99:  # Rounding may swap neighbours.
            raise RuntimeError("our answer differs from that of faiss")
        ms = median_ms(steps, calls)
        return result(
            "top-20 search", _WIDTH, f"queries: {count:,}", "faiss", ms["ours"], ms["faiss"]
        )

    yield from (measured(1, 10), measured(1000, 1))
