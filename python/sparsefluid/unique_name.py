"""The numbering behind default names such as `fc_0.w_0`."""

import contextlib
from collections import Counter
from collections.abc import Iterator

__all__ = ["generate", "guard"]

_counts: Counter[str] = Counter()


def generate(key: str) -> str:
    """`key_0`, then `key_1`, and so on."""
    _counts[key] += 1
    return f"{key}_{_counts[key] - 1}"


@contextlib.contextmanager
def guard() -> Iterator[None]:
    """Numbers from zero inside the block, so that a model built twice has the same names."""
    global _counts
    outer, _counts = _counts, Counter()
    try:
        yield
    finally:
        _counts = outer
