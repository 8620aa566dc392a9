"""Growing tables as PyTorch modules, with optimizers for them. docs/pytorch.md is the guide.

This is plain Python over DLPack, so it works with whichever PyTorch is installed.
"""

from . import _guards
from ._modules import Embedding, EmbeddingBag, EmbeddingCollection
from ._optimizers import SGD, Adagrad, Ftrl, RowwiseAdagrad, SparseAdam
from ._parameter import dense_parameters, table_parameters

__all__ = [
    "SGD",
    "Adagrad",
    "Embedding",
    "EmbeddingBag",
    "EmbeddingCollection",
    "Ftrl",
    "RowwiseAdagrad",
    "SparseAdam",
    "dense_parameters",
    "table_parameters",
]

_guards.install()
