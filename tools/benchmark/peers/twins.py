"""Three of the examples again in PyTorch, with sparse gradients and its fastest optimizers.

A twin takes weights under our names, and batches in which keys have become row numbers.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

import recommender as rec
import two_towers as towers
import wide_and_deep as wide

Tensors = dict[str, Any]
Step = Callable[[Tensors], Any]


def _dense(w: Tensors, layer: int, x: Any) -> Any:
    return torch.addmm(w[f"fc_{layer}.b_0"], x, w[f"fc_{layer}.w_0"])


def _rows(table: Any, ids: Any) -> Any:
    return functional.embedding(ids, table, sparse=True)


def _bags(table: Any, ragged: Any, mode: str) -> Any:
    ids, offsets = ragged
    return functional.embedding_bag(ids, table, offsets[:-1], mode=mode, sparse=True)


def _trainer(loss_of: Step, w: Tensors, rate: float, update_tables: Callable[[], object]) -> Step:
    """Adam takes all but the tables."""
    adam = torch.optim.Adam([v for name, v in w.items() if ".table" not in name], rate, fused=True)
    steps = 0

    def step(batch: Tensors) -> Any:
        nonlocal steps
        steps += 1
        for weight in w.values():
            weight.grad = None
        loss = loss_of(batch)
        loss.backward()
        adam.param_groups[0]["eps"] = 1e-8 / (1 - 0.999**steps) ** 0.5  # Where Fluid adds it.
        adam.step()
        update_tables()
        return loss.item()

    return step


def recommender(w: Tensors) -> Step:
    def title(ids: Any, offsets: Any) -> Any:
        rows, bag = _rows(w["title.table"], ids), torch.repeat_interleave(offsets.diff())
        joined = (bag[1:] == bag[:-1])[:, None]
        before = functional.pad(rows[:-1] * joined, (0, 0, 1, 0))
        after = functional.pad(rows[1:] * joined, (0, 0, 0, 1))
        windows = torch.cat([before, rows, after], 1)
        out = torch.addmm(w["sequence_conv_0.b_0"], windows, w["sequence_conv_0.w_0"]).tanh()
        return out.new_zeros(len(offsets) - 1, rec.WIDTH).index_add_(0, bag, out)

    def loss_of(batch: Tensors) -> Any:
        names = "user", "rated_in", "film", "made_in"
        parts = [_rows(w[f"{name}.table"], batch[name]) for name in names]
        parts += [_bags(w["genres.table"], batch["genres"], "sum"), title(*batch["title"])]
        user = _dense(w, 0, torch.cat(parts[:2], 1)).tanh()
        film = _dense(w, 1, torch.cat(parts[2:], 1)).tanh()
        return functional.mse_loss(5 * functional.cosine_similarity(user, film), batch["rating"])

    tables = [weight for name, weight in w.items() if ".table" in name]
    return _trainer(
        loss_of, w, rec.RATE, torch.optim.Adagrad(tables, rec.TABLE_RATE, eps=1e-6).step
    )


def wide_and_deep(w: Tensors) -> Step:
    def loss_of(batch: Tensors) -> Any:
        hidden = _rows(w["deep.table"], batch["deep"]).flatten(1)
        for layer in range(len(wide.HIDDEN)):
            hidden = _dense(w, layer, hidden).relu()
        logit = _bags(w["wide.table"], batch["wide"], "sum") + _dense(w, len(wide.HIDDEN), hidden)
        return functional.binary_cross_entropy_with_logits(logit[:, 0], batch["label"])

    adam = torch.optim.SparseAdam([w["deep.table"]], wide.RATE)
    weights = w["wide.table"].detach()
    squared, linear = torch.zeros_like(weights), torch.zeros_like(weights)

    def update_tables() -> None:
        """PyTorch has no FTRL."""
        adam.step()
        merged = w["wide.table"].grad.coalesce()
        rows, grad = merged.indices()[0], merged.values()
        before = squared[rows]
        squared[rows] = after = before + grad * grad
        scale = after.sqrt() / wide.WIDE_RATE
        linear[rows] = z = (
            linear[rows] + grad - weights[rows] * (scale - before.sqrt() / wide.WIDE_RATE)
        )
        weights[rows] = (z.clamp(-wide.WIDE_L1, wide.WIDE_L1) - z) / (scale + 2 * wide.WIDE_L2)

    return _trainer(loss_of, w, wide.RATE, update_tables)


def two_towers(w: Tensors) -> Step:
    def unit(x: Any) -> Any:
        return x * (x.square().sum(1, keepdim=True) + 1e-6).rsqrt()

    def loss_of(batch: Tensors) -> Any:
        user = unit(_dense(w, 0, _bags(w["films.table"], batch["history"], "mean")))
        item = unit(_rows(w["films.table"], batch["film"]))
        logits = torch.addmm(-batch["log_share"], user, item.T, alpha=1 / towers.TEMPERATURE)
        own = torch.arange(len(logits), device=logits.device)
        repeats = (batch["film"][:, None] == batch["film"]) & (own[:, None] != own)
        return functional.cross_entropy(logits.masked_fill(repeats, -torch.inf), own)

    return _trainer(
        loss_of, w, towers.RATE, torch.optim.SparseAdam([w["films.table"]], towers.RATE).step
    )
