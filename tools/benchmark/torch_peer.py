"""Each workload in PyTorch, the fastest way that we know."""

from collections.abc import Callable
from typing import Any

import torch

from .cells import Cell, Contender

torch.set_flush_denormal(True)
torch.sparse.check_sparse_tensor_invariants.disable()


def contender(workload: str, cell: Cell) -> Contender:
    def own(array: Any) -> Any:
        return torch.from_numpy(array).to(cell.device, copy=True)

    ids, gradients = [*map(own, cell.ids)], [*map(own, cell.gradients)]
    table, out = own(cell.table), torch.empty_like(gradients[0])

    def merge(i: int) -> list[Any]:
        merged = torch.sparse_coo_tensor(ids[i][None], gradients[i], table.shape).coalesce()
        return [merged.indices()[0], merged.values()]

    def split(i: int) -> list[Any]:
        height = cell.rows // 8
        sections = (ids[i] // height).to(torch.uint8)
        order = torch.argsort(sections, stable=True)
        sizes = torch.bincount(sections, minlength=8).tolist()
        torch.index_select(gradients[i], 0, order, out=out)
        parts = zip((ids[i][order] % height).split(sizes), out.split(sizes), strict=True)
        return [array for part in parts for array in part]

    steps: dict[str, Callable[[int], list[Any]]] = {
        "lookup": lambda i: [torch.index_select(table, 0, ids[i], out=out)],
        "merge": merge,
        "scatter": lambda i: [table.index_add_(0, ids[i], gradients[i])],
        "split": split,
    }

    def step(i: int) -> list[Any]:
        results = steps[workload](i)
        if cell.device == "cuda":
            torch.cuda.synchronize()  # As our own run does.
        return results

    return Contender(step, lambda: [result.cpu().numpy() for result in step(0)])
