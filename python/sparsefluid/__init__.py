"""Trains models whose weights are mostly embedding tables, in the style of PaddlePaddle Fluid."""

import sys as _sys

from . import (
    _native,
    backward,
    clip,
    core,
    distributed,
    features,
    initializer,
    io,
    layers,
    metrics,
    nets,
    onnx,
    op,
    optimizer,
    profiler,
    regularizer,
    unique_name,
)
from ._from_fluid import explain_absent_names as _explain_absent_names
from ._graph._parameters import ParamAttr
from ._graph._program import Block as _Block
from ._graph._program import Op as _Op
from ._graph._program import (
    Program,
    Variable,
    default_main_program,
    default_startup_program,
    program_guard,
)
from ._native import Error, ErrorKind
from ._runtime._data_feeder import DataFeeder, create_lod_tensor
from ._runtime._executor import Executor, global_scope, scope_guard
from ._runtime._keys import hash_keys
from ._runtime._op_library import load_op_library
from .backward import append_backward
from .core import CPUPlace, CUDAPlace, LoDTensor, Scope
from .layers._embedding import embedding_v2 as embedding
from .layers._inputs import data_v2 as data

__version__: str = _native.version

__all__ = [
    "CPUPlace",
    "CUDAPlace",
    "DataFeeder",
    "Error",
    "ErrorKind",
    "Executor",
    "LoDTensor",
    "ParamAttr",
    "Program",
    "Scope",
    "Variable",
    "append_backward",
    "backward",
    "clip",
    "core",
    "create_lod_tensor",
    "data",
    "default_main_program",
    "default_startup_program",
    "distributed",
    "embedding",
    "features",
    "global_scope",
    "hash_keys",
    "initializer",
    "io",
    "layers",
    "load_op_library",
    "metrics",
    "nets",
    "onnx",
    "op",
    "optimizer",
    "profiler",
    "program_guard",
    "regularizer",
    "scope_guard",
    "unique_name",
]

_explain_absent_names(
    _sys.modules[__name__],
    *(backward, clip, core, distributed, initializer, io, layers, metrics, nets, op, optimizer),
    *(onnx, profiler, regularizer, unique_name),
    *(DataFeeder, Executor, LoDTensor, ParamAttr, Program, Scope, Variable, _Block, _Op),
    *(core.SelectedRows, optimizer._Minimizer),
)
