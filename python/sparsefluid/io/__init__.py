"""Checkpoints, which resume training to the bit, and Fluid's files, which Paddle reads too."""

from ._checkpoints import load_checkpoint, save_checkpoint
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
    "Snapshot",
    "inspect",
    "load_checkpoint",
    "load_inference_model",
    "load_params",
    "load_persistables",
    "load_vars",
    "read_files",
    "replace_files",
    "save_checkpoint",
    "save_inference_model",
    "save_params",
    "save_persistables",
    "save_vars",
]
