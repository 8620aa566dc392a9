"""Attention over sequences, ragged or padded."""

import operator

from .._graph._program import Variable
from ._building import layer, outputs_of, without_gradient


@layer
def attention(
    q: Variable,
    k: Variable,
    v: Variable,
    heads: int = 1,
    causal: bool = False,
    *,
    key_lengths: Variable | None = None,
    scale: float | None = None,
    name: str | None = None,
) -> Variable:
    """softmax(scale * q kᵀ) v, within each sequence and head. It has no parameters.

    The inputs are all ragged, as [rows, width] with a LoD, or all padded, as [sequences, length,
    width]. `key_lengths` says how many padded keys count. Queries may have lengths of their own,
    and a `q` of [sequences, width] with no LoD is one query for each sequence. The result has the
    shape and LoD of `q`, with the width of `v`.

    Each head takes an equal part of every width. `scale` defaults to 1 / sqrt(a head's width in
    `q`). If `causal`, a sequence's last query sees all its keys, and each earlier query one fewer.
    A query that sees no key gives zeros.
    """
    if operator.index(heads) < 1:
        raise ValueError(f"heads must be positive, not {heads}")
    if scale is None:
        if (width := max(q.shape[-1], k.shape[-1])) < 1:
            raise ValueError(f"attention needs a scale, or a known width in {q}")
        scale = (width / heads) ** -0.5
    out, log_sums = outputs_of(
        "attention",
        ["Out", "LogSums"],
        name,
        Q=q,
        K=k,
        V=v,
        KeyLengths=key_lengths,
        heads=heads,
        causal=causal,
        scale=scale,
    )
    without_gradient(log_sums)
    return out
