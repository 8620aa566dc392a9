"""What any model in training has: a program, the scope of its weights, and checkpoints."""

from pathlib import Path
from typing import Any

import numpy as np

import sparsefluid as fluid
from sparsefluid._runtime._data import keys_in

from .._dataset._ranks import is_rank_zero
from .._errors import InputError
from .._models._networks import TABLE
from .._reading._samples import Integers
from .._using._scorer import Place

NOT_FINITE = "the weights diverged to NaN or infinity; try a lower --rate"
_KEYS_IN_A_MESSAGE = 1 << 21


class Diverged(InputError):
    pass


class Weights:
    def __init__(self, startup: fluid.Program, train: fluid.Program, place: Place) -> None:
        self.scope, self.executor, self._train = fluid.Scope(), fluid.Executor(place), train
        self.executor.run(startup, scope=self.scope)

    @property
    def table(self) -> fluid.core.Table:
        """This rank's part."""
        table: fluid.core.Table = self.scope.var(TABLE).get_selected_rows()
        return table

    def key_count(self) -> int:
        return sum(fluid.distributed.all_gather(len(self.table)))

    def keys_on_rank_zero(self) -> Integers:
        """Those of all ranks, in no order. The other ranks get none."""
        own, parts = keys_in(self.table), [np.empty(0, np.int64)]
        for at in range(0, max(fluid.distributed.all_gather(len(own))), _KEYS_IN_A_MESSAGE):
            some = fluid.distributed.all_gather(own[at : at + _KEYS_IN_A_MESSAGE])
            parts += some if is_rank_zero() else []
        return np.concatenate(parts)

    def step(self, feed: dict[str, Any], fetches: list[fluid.Variable], when: str) -> list[Any]:
        try:
            return self.executor.run(self._train, feed, fetches, scope=self.scope)
        except fluid.Error as error:
            if "is not finite" not in str(error) and "would overflow its update" not in str(error):
                raise
            raise diverged(when) from error

    def save(self, folder: Path, extra: Any, incremental: bool = False) -> None:
        fluid.io.save_checkpoint(
            self.executor,
            folder,
            self._train,
            incremental=incremental,
            keep=1,
            extra=extra,
            overwrite=True,
            scope=self.scope,
        )

    def load(self, folder: Path, number: int | None = None) -> None:
        fluid.io.load_checkpoint(
            self.executor, folder, self._train, number=number, scope=self.scope
        )


def diverged(when: str) -> Diverged:
    return Diverged(f"the loss diverged {when}; try a lower --rate")
