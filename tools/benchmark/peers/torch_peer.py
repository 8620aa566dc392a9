"""Each workload in PyTorch, the fastest way that we know."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from ..cells import CTR_SLOTS, RATE, SECTIONS, SETS, Cell, CtrData, attention_inputs, fm_ids
from ..timing import Contender

torch.set_flush_denormal(True)
torch.sparse.check_sparse_tensor_invariants.disable()

Step = Callable[[int], list[Any]]


def tensors(cell: Cell, arrays: list[Any]) -> list[Any]:
    """In PyTorch's own memory, which has huge pages."""
    return [a if torch.is_tensor(a) else torch.tensor(a, device=cell.device) for a in arrays]


def from_step(step: Step) -> Contender:
    return Contender(step, lambda results: [r.detach() for r in results])


def _copy(cell: Cell) -> Step:
    sources = cell.gradients()
    out = torch.empty_like(sources[0])
    return lambda i: [out.copy_(sources[i])]


def _lookup(cell: Cell) -> Step:
    table, *ids = tensors(cell, [cell.table(), *cell.ids])
    out = table.new_empty(cell.count, cell.width)
    return lambda i: [torch.index_select(table, 0, ids[i], out=out)]


def _pooled(cell: Cell) -> Step:
    table, starts, *ids = tensors(cell, [cell.table(), cell.offsets[:-1], *cell.ids])
    return lambda i: [functional.embedding_bag(ids[i], table, starts, mode="sum")]


def _merge(cell: Cell) -> Step:
    ids, values = tensors(cell, cell.ids), cell.gradients()

    def step(i: int) -> list[Any]:
        merged = torch.sparse_coo_tensor(
            ids[i][None], values[i], (cell.rows, cell.width)
        ).coalesce()
        return [merged.indices(), merged.values()]

    return step


def _scatter(cell: Cell) -> Step:
    table, *ids = tensors(cell, [cell.table(), *cell.ids])
    values = cell.gradients()
    return lambda i: [table.index_add_(0, ids[i], values[i])]


def _split(cell: Cell) -> Step:
    ids, values = tensors(cell, cell.ids), cell.gradients()
    out, height = torch.empty_like(values[0]), cell.rows // SECTIONS

    def step(i: int) -> list[Any]:
        sections = (ids[i] // height).to(torch.uint8)
        order = torch.argsort(sections, stable=True)
        sizes = torch.bincount(sections, minlength=SECTIONS).tolist()
        torch.index_select(values[i], 0, order, out=out)
        parts = zip((ids[i][order] % height).split(sizes), out.split(sizes), strict=True)
        return [array for part in parts for array in part]

    return step


def _trained(cell: Cell, pooled: bool) -> Step:
    table, starts, *ids = tensors(cell, [cell.table(), cell.offsets[:-1], *cell.ids])
    weight, gradients = torch.nn.Parameter(table), cell.gradients(pooled)
    optimizer = (
        torch.optim.Adagrad([weight], RATE, eps=1e-6) if pooled else torch.optim.SGD([weight], RATE)
    )

    def step(i: int) -> list[Any]:
        weight.grad = None
        if pooled:
            out = functional.embedding_bag(ids[i], weight, starts, mode="sum", sparse=True)
        else:
            out = functional.embedding(ids[i], weight, sparse=True)
        out.backward(gradients[i % SETS])
        optimizer.step()
        return [out]

    return step


def _ctr(cell: Cell) -> Step:
    data = CtrData.of(cell)
    table, *weights = map(torch.nn.Parameter, tensors(cell, [cell.table(), *data.weights]))
    biases = [torch.nn.Parameter(weight.new_zeros(weight.shape[1])) for weight in weights]
    ids = tensors(cell, [batch.reshape(-1, CTR_SLOTS) for batch in cell.ids])
    numbers, labels = tensors(cell, data.numbers), tensors(cell, data.labels)
    optimizers = [
        torch.optim.Adagrad([table], RATE, eps=1e-6),
        torch.optim.Adam([*weights, *biases], fused=True),
    ]

    def step(i: int) -> list[Any]:
        x = torch.cat([functional.embedding(ids[i], table, sparse=True).flatten(1), numbers[i]], 1)
        for weight, bias in zip(weights, biases, strict=True):
            x = torch.addmm(bias, x, weight)
            x = x if weight is weights[-1] else x.relu_()
        loss = functional.binary_cross_entropy_with_logits(x, labels[i])
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        return [loss]

    return step


def _fm(cell: Cell) -> Step:
    table, ids = torch.nn.Parameter(cell.table()), tensors(cell, fm_ids(cell))
    labels = tensors(cell, CtrData.of(cell).labels)
    optimizer = torch.optim.Adagrad([table], RATE, eps=1e-6)

    def step(i: int) -> list[Any]:
        table.grad = None
        rows = functional.embedding(ids[i], table, sparse=True)
        sums = rows.sum(1)
        pairs = (sums.square() - rows.square().sum(1))[:, 1:]
        logit = sums[:, :1] + pairs.sum(1, keepdim=True) * 0.5
        loss = functional.binary_cross_entropy_with_logits(logit, labels[i])
        loss.backward()
        optimizer.step()
        return [loss]

    return step


def fused_attention(q: Any, k: Any, v: Any, causal: bool) -> Any:
    return functional.scaled_dot_product_attention(q, k, v, is_causal=causal)


def plain_attention(q: Any, k: Any, v: Any, causal: bool) -> Any:
    scores = (q * q.shape[-1] ** -0.5) @ k.mT
    if causal:
        scores += q.new_full(scores.shape[2:], -torch.inf).triu_(1)
    return scores.softmax(-1) @ v


def _attention(cell: Cell, form: Callable[..., Any], causal: bool) -> Step:
    *inputs, gradients = attention_inputs(cell)

    def step(i: int) -> list[Any]:
        q, k, v = (sets[i][:, None].detach().requires_grad_() for sets in inputs)  # One head.
        out = form(q, k, v, causal)
        return [out, *torch.autograd.grad(out, (q, k, v), gradients[i][:, None])]

    return step


def contender(workload: str, cell: Cell) -> Contender:
    builders: dict[str, Callable[[Cell], Step]] = {
        "copy": _copy,
        "lookup": _lookup,
        "pooled": _pooled,
        "merge": _merge,
        "scatter": _scatter,
        "split": _split,
        "train": lambda cell: _trained(cell, pooled=True),
        "sequence": lambda cell: _trained(cell, pooled=False),
        "ctr": _ctr,
        "fm": _fm,
        "attention": lambda cell: _attention(cell, plain_attention, causal=False),
        "causal attention": lambda cell: _attention(cell, plain_attention, causal=True),
        "fused attention": lambda cell: _attention(cell, fused_attention, causal=False),
        "fused causal attention": lambda cell: _attention(cell, fused_attention, causal=True),
    }
    return from_step(builders[workload.removeprefix("growing ")](cell))
