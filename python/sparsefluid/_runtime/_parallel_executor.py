"""Fluid's older face of `CompiledProgram.with_data_parallel`."""

from collections.abc import Sequence
from typing import Any

from .._calls import suggests_keywords
from .._graph._program import Program, Variable, default_main_program
from ..core import Scope
from ._compiled import BuildStrategy, CompiledProgram, ExecutionStrategy, cpu_places, cuda_places
from ._executor import Executor, global_scope
from ._feeds import Feed


class ParallelExecutor:
    """An `Executor` on the first of `cpu_places()` or `cuda_places()`, with one program."""

    @suggests_keywords
    def __init__(
        self,
        use_cuda: bool,
        loss_name: str | None = None,
        main_program: Program | None = None,
        share_vars_from: "ParallelExecutor | None" = None,
        exec_strategy: ExecutionStrategy | None = None,
        build_strategy: BuildStrategy | None = None,
        num_trainers: int = 1,
        trainer_id: int = 0,
        scope: Scope | None = None,
    ) -> None:
        if num_trainers != 1:
            raise ValueError("to train with several processes, use fluid.distributed")
        places = cuda_places() if use_cuda else cpu_places()
        self._scope: Scope = share_vars_from._scope if share_vars_from else scope or global_scope()
        self._executor, self._device_count = Executor(places[0]), len(places)
        self._program = CompiledProgram(main_program or default_main_program()).with_data_parallel(
            loss_name, build_strategy, exec_strategy, places=places
        )

    @property
    def device_count(self) -> int:
        return self._device_count

    @suggests_keywords
    def run(
        self,
        fetch_list: Sequence[Variable | str],
        feed: Feed | Sequence[Feed] | None = None,
        feed_dict: Feed | None = None,
        return_numpy: bool = True,
    ) -> list[Any]:
        """As `Executor.run`. `feed_dict` is an older name of `feed`."""
        return self._executor.run(
            self._program,
            feed or feed_dict,
            fetch_list,
            scope=self._scope,
            return_numpy=return_numpy,
        )
