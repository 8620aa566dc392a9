"""What `sparsefluid train` does with a click log, as a script for pandas and PyTorch."""

import json
import sys
from typing import Any

import numpy as np
import pandas as pd
import torch

NUMBERS, IDS = 13, 26
WIDTH, RATE, L2, BATCH = 16, 0.1, 0.005, 1024
_BUCKETS, _INITIAL_SQUARES = 64, 64 / BATCH**2


def _read(path: str) -> tuple[Any, Any, list[Any]]:
    """Labels, each cell's row in the table or 0 if it is missing, and each column's ids."""
    frame = pd.read_csv(path, sep="\t", header=None, engine="pyarrow")
    rows, ids, first = np.empty((NUMBERS + IDS, len(frame)), np.int32), [], 1
    for i in range(NUMBERS + IDS):
        cells = frame.pop(1 + i)
        if i < NUMBERS:
            known = np.unique(cells[:100_000].quantile(np.arange(_BUCKETS) / _BUCKETS))
            codes = np.where(cells.isna(), -1, np.searchsorted(known[1:], cells, "right"))
        else:
            codes, known = cells.factorize()
        rows[i] = np.where(codes < 0, 0, codes + first)
        ids.append(known)
        first += len(known)
    return torch.tensor(frame[0].to_numpy(np.float32)), torch.from_numpy(rows.T.copy()), ids


def main(path: str, out: str, device: str) -> None:
    torch.manual_seed(0)
    torch.sparse.check_sparse_tensor_invariants.disable()
    labels, rows, ids = _read(path)
    labels, rows = labels.to(device), rows.to(device)
    table = torch.empty(1 + sum(map(len, ids)), 1 + WIDTH, device=device).uniform_(-0.01, 0.01)
    table[0] = 0
    bias = labels.mean().logit()
    optimizer = torch.optim.Adagrad(
        [table.requires_grad_(), bias.requires_grad_()], RATE, 0, 0, _INITIAL_SQUARES
    )

    def forward(batch: Any) -> tuple[Any, Any]:
        fields = torch.nn.functional.embedding(rows[batch], table, padding_idx=0, sparse=True)
        sums, squares = fields.sum(1), fields.square().sum(1)
        return bias + sums[:, 0] + (sums.square() - squares)[:, 1:].sum(1) / 2, squares.sum(1)

    held_out, trained_on = torch.randperm(len(labels)).tensor_split([len(labels) // 10])
    for batch in trained_on.split(BATCH):
        logits, squares = forward(batch)
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, labels[batch])
        optimizer.zero_grad()
        (loss + L2 * squares.mean()).backward()
        optimizer.step()
    with torch.no_grad():
        scores = torch.cat([forward(batch)[0] for batch in held_out.split(BATCH)])
    ranked = labels[held_out][scores.argsort()].double()
    auc = (ranked * (1 - ranked).cumsum(0)).sum() / (ranked.sum() * (1 - ranked).sum())
    torch.save({"table": table, "bias": bias, "ids": ids, "state": optimizer.state_dict()}, out)
    print(json.dumps({"auc": auc.item()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
