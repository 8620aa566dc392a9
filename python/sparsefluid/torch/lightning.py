"""A strategy that trains a model with tables on several processes under Lightning."""

import contextlib
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.strategies import DDPStrategy

from ._saving._checkpoints import load_checkpoint, save_checkpoint
from ._saving._state_dicts import tables_left_out
from ._sharding._model import DistributedModelParallel, leave_tables_out_of_ddp

__all__ = ["ModelParallelStrategy"]

_NUMBER = "sparsefluid_checkpoint"


class ModelParallelStrategy(DDPStrategy):
    """`DDPStrategy`, with `DistributedModelParallel` in place of DDP.

    Lightning's checkpoint file has no tables. Beside `NAME.ckpt`, the folder `NAME.ckpt.tables` has
    the whole model, which `sparsefluid.torch.load_checkpoint` also loads.
    """

    model: Any

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        if self._start_method != "popen":
            raise ValueError("sharded tables cannot return to a parent process; drop start_method")
        self._tables = Path()
        self._predicting = contextlib.ExitStack()

    @property
    def restore_checkpoint_after_setup(self) -> bool:
        """So that each rank loads only its shards."""
        return True

    def setup(self, trainer: Any) -> None:
        leave_tables_out_of_ddp(self.lightning_module)
        super().setup(trainer)
        if not isinstance(self.model, DistributedModelParallel):  # Lightning wraps it only to fit.
            self.model = self._setup_model(self.model)

    def _setup_model(self, model: torch.nn.Module) -> DistributedModelParallel:
        device_ids = self.determine_ddp_device_ids()
        return DistributedModelParallel(model, device_ids=device_ids, **self._ddp_kwargs)

    def on_predict_start(self) -> None:
        """To predict, Lightning gives the ranks different numbers of batches."""
        self._predicting.enter_context(self.model.serving())

    def on_predict_end(self) -> None:
        self._predicting.close()

    def lightning_module_state_dict(self) -> dict[str, Any]:
        with tables_left_out():
            return super().lightning_module_state_dict()

    def save_checkpoint(
        self, checkpoint: dict[str, Any], filepath: Any, storage_options: Any = None
    ) -> None:
        """The file is written last. Until then, the one that it replaces still has its tables."""
        if "://" in str(filepath):
            raise ValueError(f"tables can only be saved on a file system, not at {filepath}")
        number = save_checkpoint(_tables_of(filepath), self.model, keep=2, overwrite=True)
        super().save_checkpoint(checkpoint | {_NUMBER: number}, filepath, storage_options)

    def remove_checkpoint(self, filepath: Any) -> None:
        super().remove_checkpoint(filepath)
        if self.is_global_zero:
            shutil.rmtree(_tables_of(filepath), ignore_errors=True)

    def load_checkpoint(self, checkpoint_path: Any, *arguments: Any, **options: Any) -> Any:
        self._tables = _tables_of(os.path.realpath(checkpoint_path))
        return super().load_checkpoint(checkpoint_path, *arguments, **options)

    def load_model_state_dict(self, checkpoint: Mapping[str, Any], strict: bool = True) -> None:
        if _NUMBER not in checkpoint:  # It was saved in one process, with its tables.
            super().load_model_state_dict(checkpoint, strict)
            return
        load_checkpoint(self._tables, self.model, number=checkpoint[_NUMBER])
        with tables_left_out():
            super().load_model_state_dict(checkpoint, strict)


def _tables_of(filepath: Any) -> Path:
    return Path(f"{filepath}.tables")
