"""Fluid's ways to run a program on several places. Here every step runs on the executor's place."""

import enum
import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np

from .. import _native
from .._calls import suggests_keywords
from .._graph._batch_growth import power_of_batch_size
from .._graph._program import Program
from .._types import positive

Places: TypeAlias = _native.Place | Sequence[_native.Place]


def cpu_places(device_count: int | None = None) -> list[_native.CPUPlace]:
    """Returns that many CPUPlaces; by default, as many as $CPU_NUM says, or one."""
    count = int(os.environ.get("CPU_NUM") or 1) if device_count is None else device_count
    return [_native.CPUPlace()] * positive(count, "the number of places")


def cuda_places(device_ids: int | Sequence[int] | None = None) -> list[_native.CUDAPlace]:
    """Returns those GPUs; by default, those in $FLAGS_selected_gpus, or all. Raises if none is."""
    if device_ids is None:
        selected = [int(it) for it in os.environ.get("FLAGS_selected_gpus", "").split(",") if it]  # noqa: SIM112
        device_ids = selected or range(max(len(_native.find_gpus()[0]), 1))
    indices = device_ids if isinstance(device_ids, Sequence) else [device_ids]
    return [_native.CUDAPlace(index) for index in indices]


def count_of(places: Places) -> int:
    listed = places if isinstance(places, list | tuple) else [places]
    if not listed or not all(isinstance(place, _native.Place) for place in listed):
        raise TypeError(f"expected a place or a list of them, not {places!r}")
    return len(listed)


class _Reduce(enum.Enum):
    Reduce = enum.auto()
    AllReduce = enum.auto()


class _GradientScale(enum.Enum):
    CoeffNumDevice = enum.auto()
    One = enum.auto()
    Customized = enum.auto()


@dataclass(slots=True, repr=False)
class BuildStrategy:
    """Fluid's switches for its optimizations. Those that would change a result raise when used."""

    ReduceStrategy: ClassVar = _Reduce
    GradientScaleStrategy: ClassVar = _GradientScale

    gradient_scale_strategy: _GradientScale = _GradientScale.CoeffNumDevice
    num_trainers: int = 1
    trainer_id: int = 0
    async_mode: bool = False
    cache_runtime_context: bool = False
    debug_graphviz_path: str = ""
    enable_auto_fusion: bool = False
    enable_backward_optimizer_op_deps: bool = True
    enable_inplace: bool = True
    enable_sequential_execution: bool = False
    fuse_all_optimizer_ops: bool = False
    fuse_all_reduce_ops: bool = True
    fuse_bn_act_ops: bool = False
    fuse_broadcast_ops: bool = True
    fuse_elewise_add_act_ops: bool = False
    fuse_relu_depthwise_conv: bool = False
    memory_optimize: bool | None = None
    reduce_strategy: _Reduce = _Reduce.AllReduce
    remove_unnecessary_lock: bool = True
    sync_batch_norm: bool = False


@dataclass(slots=True, repr=False)
class ExecutionStrategy:
    """Fluid's switches for its executor. Only `num_iteration_per_run` matters, and must be 1."""

    num_iteration_per_run: int = 1
    allow_op_delay: bool = False
    num_iteration_per_drop_scope: int = 100
    num_threads: int = 0
    use_cuda: bool = True
    use_experimental_executor: bool = True
    use_thread_barrier: bool = False


class CompiledProgram:
    """Stands for its program in an `Executor`, which optimizes every program anyway."""

    @suggests_keywords
    def __init__(
        self, program_or_graph: Program, build_strategy: BuildStrategy | None = None
    ) -> None:
        if not isinstance(program_or_graph, Program):
            raise TypeError(f"expected a Program, not {program_or_graph!r}")
        self._program = program_or_graph
        self._build_strategy = build_strategy or BuildStrategy()
        self._is_data_parallel = False
        self._place_count: int | None = None
        self._has_run = False
        self._loss_name: str | None = None
        self._loss_gradient: dict[str, Any] = {}  # A feed, if there are several places.

    @suggests_keywords
    def with_data_parallel(
        self,
        loss_name: str | None = None,
        build_strategy: BuildStrategy | None = None,
        exec_strategy: ExecutionStrategy | None = None,
        share_vars_from: "CompiledProgram | None" = None,
        places: Places | None = None,
    ) -> "CompiledProgram":
        """Lets a run take a batch for each place. It joins them, and makes one step on the whole.

        `places` defaults to `cpu_places()` or `cuda_places()`. Programs that run in one scope share
        their variables, whatever `share_vars_from` says.
        """
        if loss_name is not None:
            self._program.global_block().var(loss_name)
        if exec_strategy is not None and exec_strategy.num_iteration_per_run != 1:
            raise ValueError("num_iteration_per_run must be 1; call run in a loop")
        strategy = self._build_strategy = build_strategy or self._build_strategy
        if strategy.num_trainers != 1 or strategy.async_mode:
            raise ValueError("to train with several processes, use fluid.distributed")
        if strategy.gradient_scale_strategy == _GradientScale.Customized:
            raise ValueError("gradient_scale_strategy cannot be Customized; scale the loss")
        self._is_data_parallel, self._has_run = True, False
        self._loss_name, self._loss_gradient = loss_name, {}
        self._place_count = None if places is None else count_of(places)
        return self

    def _batches_in_a_step(self, place: _native.Place) -> int:
        if not self._is_data_parallel:
            return 1
        if self._place_count is None:
            self._place_count = len(cpu_places() if place == _native.CPUPlace() else cuda_places())
        if self._place_count > 1 and not self._has_run:
            self._loss_gradient = self._gradient_as_on(self._place_count)
            warnings.warn(
                f"the {self._place_count} places act as one: each step runs on {place} with the "
                "whole batch, and a fetch has one result. To use several GPUs, see "
                "docs/distributed.md",
                stacklevel=4,
            )
        self._has_run = True
        return self._place_count

    def _gradient_as_on(self, places: int) -> dict[str, Any]:
        """Returns the feed that gives a step on the whole batch the gradient of Paddle's places."""
        loss = self._loss_name or (self._program._differentiated or [None])[0]
        block = self._program.global_block()
        if loss is None or not block.has_var(f"{loss}@GRAD"):
            return {}
        power = power_of_batch_size(self._program, loss)
        if power is None:
            raise ValueError(
                f'one step can stand for {places} places only if the loss "{loss}" is a mean or a '
                "sum over the samples, and it is not clearly either; use one place, which already "
                "uses every core"
            )
        # A place's own loss is the whole batch's over places ** power.
        averages = self._build_strategy.gradient_scale_strategy == _GradientScale.CoeffNumDevice
        scale = (1 if averages else places) / places**power
        variable = block.var(loss)
        return {f"{loss}@GRAD": np.full(variable.shape, scale, variable.dtype)}
