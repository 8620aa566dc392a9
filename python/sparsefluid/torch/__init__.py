"""Growing tables as PyTorch modules, with optimizers for them. docs/pytorch.md is the guide.

This is plain Python over DLPack, so it works with whichever PyTorch is installed.
"""

from . import _guards
from ._collection import EmbeddingCollection
from ._combined import Combined
from ._modules import Embedding, EmbeddingBag
from ._optimizers import SGD, Adagrad, Ftrl, RowwiseAdagrad, SparseAdam
from ._parameter import dense_parameters, table_parameters
from ._saving._checkpoints import load_checkpoint, save_checkpoint
from ._sharding._model import DistributedModelParallel

__all__ = [
    "SGD",
    "Adagrad",
    "Combined",
    "DistributedModelParallel",
    "Embedding",
    "EmbeddingBag",
    "EmbeddingCollection",
    "Ftrl",
    "RowwiseAdagrad",
    "SparseAdam",
    "dense_parameters",
    "load_checkpoint",
    "save_checkpoint",
    "table_parameters",
]

_guards.install()
