"""The model of examples/next_film.py on ragged histories, beside PyTorch on padded ones."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn import functional

import common
import next_film
import sparsefluid as fluid
from next_film import DROPOUT, LONGEST, RATE, WIDTH
from sparsefluid import layers

from .cells import SETS, Ids, draw_ids
from .peers.torch_peer import fused_attention, plain_attention
from .timing import Result, median_ms, result

ITEMS, NEGATIVES = 10_000, 256
TOLERANCE = 1e-3

Step = Callable[[int], float]  # Trains on that set, and returns the loss.


@dataclass(frozen=True)
class Batch:
    offsets: Ids
    seen: Ids
    following: Ids
    negatives: Ids

    @staticmethod
    def drawn(histories: int, seed: int) -> "Batch":
        random = np.random.default_rng(seed)
        offsets = np.cumsum([0, *random.integers(1, LONGEST + 1, histories)])
        seen, following = (draw_ids(offsets[-1], ITEMS, "skewed", 2 * seed + i) for i in range(2))
        return Batch(offsets, seen, following, random.integers(0, ITEMS, NEGATIVES))


def beside_padded(device: str) -> Iterator[Result]:
    for histories, is_sampled in itertools.product((next_film.BATCH, 128), (True, False)):
        batches = [Batch.drawn(histories, seed) for seed in range(SETS)]
        # The two draw different masks, so their losses are compared without dropout.
        ours, *twins = _contenders(batches, is_sampled, 0.0, device).values()
        for i in range(2):  # From the second update on, a dense Adam moves rows that ours leaves.
            loss = ours(i)
            if not all(abs(loss - twin(i)) <= TOLERANCE for twin in twins):
                raise RuntimeError("our answer differs from that of torch")
        calls = SETS if is_sampled else 2
        mine, *theirs = median_ms(_contenders(batches, is_sampled, DROPOUT, device), calls).values()
        name = "sampled history" if is_sampled else "full history"
        yield result(name, WIDTH, f"{histories} x 1-{LONGEST}", "torch", mine, min(theirs))


def _contenders(
    batches: list[Batch], is_sampled: bool, dropout: float, device: str
) -> dict[str, Step]:
    with fluid.program_guard(fluid.Program(), fluid.Program()), fluid.unique_name.guard():
        ours, weights = _ours(batches, is_sampled, dropout, device)
    return {"ours": ours} | {
        form.__name__: _twin(_Padded(weights, form, dropout, device), batches, is_sampled)
        for form in (fused_attention, plain_attention)
    }


def _ours(
    batches: list[Batch], is_sampled: bool, dropout: float, device: str
) -> tuple[Step, dict[str, Any]]:
    """Also returns the starting weights, with the table's rows in the order of their keys."""
    seen, following = (layers.data(n, [1], dtype="int64", lod_level=1) for n in ("seen", "next"))
    tastes = next_film.tastes_after(seen, dropout)
    if is_sampled:
        ids = following, layers.data("negatives", [1], dtype="int64")
        positives, negatives = (layers.sparse_embedding(i, WIDTH, param_attr="films") for i in ids)
        loss = layers.mean(layers.sampled_softmax(tastes, positives, negatives, *ids))
    else:
        loss = layers.mean(layers.tied_softmax_loss(tastes, "films", following))
    fluid.optimizer.Adam(RATE).minimize(loss)

    exe, main, scope = common.executor(device), loss.block.program, fluid.Scope()
    exe.run(fluid.default_startup_program(), scope=scope)
    rows = np.random.default_rng(0).normal(0, 0.05, (ITEMS, WIDTH)).astype(np.float32)
    scope.var("films").get_selected_rows().assign(np.arange(ITEMS), rows)
    names = [parameter.name for parameter in main.all_parameters() if parameter.name != "films"]
    weights = {name: np.array(scope.var(name).get_tensor()) for name in names} | {"films": rows}
    feeds = [
        {"seen": (b.seen, b.offsets), "next": (b.following, b.offsets)}
        | ({"negatives": b.negatives} if is_sampled else {})
        for b in batches
    ]
    return lambda i: exe.run(main, feeds[i], [loss], scope=scope)[0].item(), weights


class _Padded:
    """The model up to its loss. Padding follows the films that count, so the mask hides it."""

    def __init__(
        self, weights: dict[str, Any], form: Callable[..., Any], dropout: float, device: str
    ) -> None:
        self.w = {n: torch.tensor(v, device=device, requires_grad=True) for n, v in weights.items()}
        self.form, self.dropout, self.device = form, dropout, device

    def tastes_after(self, rows: Any) -> Any:
        x = self._dropped(rows * WIDTH**0.5)
        qkv = self._dense(0, self._norm(0, x)).unflatten(2, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        x = x + self._dropped(self._dense(1, self.form(*qkv, True).transpose(1, 2).flatten(2)))
        x = x + self._dropped(self._dense(3, self._dense(2, self._norm(1, x)).relu()))
        return self._norm(2, x)

    def _dense(self, layer: int, x: Any) -> Any:
        return functional.linear(x, self.w[f"fc_{layer}.w_0"].T, self.w[f"fc_{layer}.b_0"])

    def _norm(self, layer: int, x: Any) -> Any:
        scale, bias = (self.w[f"layer_norm_{layer}.{part}_0"] for part in "wb")
        return functional.layer_norm(x, [WIDTH], scale, bias)

    def _dropped(self, x: Any) -> Any:
        return functional.dropout(x, self.dropout)


def _twin(model: _Padded, batches: list[Batch], is_sampled: bool) -> Step:
    """Only the positions that count reach the loss. Their lists are made once, and not timed."""

    def padded(batch: Batch) -> list[Any]:
        lengths = np.diff(batch.offsets)
        counts = np.arange(lengths.max()) < lengths[:, None]
        seen = np.zeros(counts.shape, np.int64)
        seen[counts] = batch.seen
        arrays = seen, np.flatnonzero(counts), batch.following, batch.negatives
        return [torch.tensor(array, device=model.device) for array in arrays]

    sets, films = [padded(batch) for batch in batches], model.w["films"]
    adam = torch.optim.Adam(model.w.values(), RATE, fused=True)
    steps = itertools.count(1)

    def step(i: int) -> float:
        seen, counted, following, negatives = sets[i]
        tastes = model.tastes_after(functional.embedding(seen, films))
        tastes = tastes.flatten(0, 1).index_select(0, counted)
        if is_sampled:
            own = (tastes * functional.embedding(following, films)).sum(1, keepdim=True)
            others = tastes @ functional.embedding(negatives, films).T
            others = others.masked_fill(following[:, None] == negatives, -torch.inf)
            loss = -torch.cat([own, others], 1).log_softmax(1)[:, 0].mean()
        else:
            loss = functional.cross_entropy(tastes @ films.T, following)
        adam.zero_grad()
        loss.backward()
        adam.param_groups[0]["eps"] = 1e-8 / (1 - 0.999 ** next(steps)) ** 0.5  # As in Fluid.
        adam.step()
        return float(loss.item())

    return step
