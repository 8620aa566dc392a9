"""What any model in training has: a program, the scope of its weights, and checkpoints."""

from pathlib import Path
from typing import Any

import sparsefluid as fluid

from .._errors import InputError
from .._models._networks import TABLE, Settings
from .._models._towers import TowerSettings
from .._using._scorer import Place

NOT_FINITE = "the weights diverged to NaN or infinity; try a lower --rate"


class Unfit(InputError):
    """The model that training gave must not be saved."""


class Diverged(Unfit):
    pass


class Learner:
    """A task's subclass adds its settings, its batches and its measures."""

    settings: Settings | TowerSettings

    def __init__(self, startup: fluid.Program, train: fluid.Program, place: Place) -> None:
        self.scope, self.executor, self._train = fluid.Scope(), fluid.Executor(place), train
        self.executor.run(startup, scope=self.scope)

    @property
    def table(self) -> fluid.core.Table:
        """This rank's part of the table."""
        table: fluid.core.Table = self.scope.var(TABLE).get_selected_rows()
        return table

    def key_count(self) -> int:
        return sum(fluid.distributed.all_gather(len(self.table)))

    def lookups(self) -> tuple[int, int] | None:
        """Returns the hits and misses of all ranks so far, if the table has a memory limit."""
        return None

    def step(self, feed: dict[str, Any], fetches: list[fluid.Variable], when: str) -> list[Any]:
        try:
            return self.executor.run(self._train, feed, fetches, scope=self.scope)
        except fluid.Error as error:
            if error.kind not in (fluid.ErrorKind.NOT_FINITE, fluid.ErrorKind.OVERFLOW):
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
