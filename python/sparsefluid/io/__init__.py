"""Checkpoints, which resume training to the bit; compact models; and Fluid's files."""

from .._runtime._paths import local_path
from ._checkpoints import load_checkpoint, save_checkpoint
from ._compact import CompactModel, Publisher, load_compact_model, save_compact_model
from ._fluid_files import (
    load_inference_model,
    load_params,
    load_persistables,
    load_vars,
    save_inference_model,
    save_params,
    save_persistables,
    save_vars,
)
from ._folders import Snapshot, read_files, replace_files
from ._inspect import inspect

__all__ = [
    "CompactModel",
    "Publisher",
    "Snapshot",
    "inspect",
    "load_checkpoint",
    "load_compact_model",
    "load_inference_model",
    "load_params",
    "load_persistables",
    "load_vars",
    "local_path",
    "read_files",
    "replace_files",
    "save_checkpoint",
    "save_compact_model",
    "save_inference_model",
    "save_params",
    "save_persistables",
    "save_vars",
]
