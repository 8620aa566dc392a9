"""Growing tables as PyTorch modules, with optimizers for them. docs/pytorch.md is the guide.

This is plain Python over DLPack, so it works with whichever PyTorch is installed.
"""

from . import _devices, _guards
from ._collection import EmbeddingCollection
from ._combined import Combined
from ._modules import Embedding, EmbeddingBag
from ._optimizers import SGD, Adagrad, Ftrl, RowwiseAdagrad, SparseAdam
from ._parameter import dense_parameters, table_parameters
from ._saving._checkpoints import load_checkpoint, save_checkpoint
from ._saving._compact import CompactModel, Publisher, load_compact_model, save_compact_model
from ._saving._frozen import freeze
from ._sharding._model import DistributedModelParallel

__all__ = [
    "SGD",
    "Adagrad",
    "Combined",
    "CompactModel",
    "DistributedModelParallel",
    "Embedding",
    "EmbeddingBag",
    "EmbeddingCollection",
    "Ftrl",
    "Publisher",
    "RowwiseAdagrad",
    "SparseAdam",
    "dense_parameters",
    "freeze",
    "load_checkpoint",
    "load_compact_model",
    "save_checkpoint",
    "save_compact_model",
    "table_parameters",
]

_devices.introduce_torch()
_guards.install()
