"""`DistributedDataParallel` for a model that has tables."""

import contextlib
from collections.abc import Iterator
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.nn.parallel.distributed import _find_tensors

from .._parameter import dense_parameters, is_table, table_parameters
from ._gradients import require_known_pytorch
from ._shards import NOT_AVERAGED_OVER_RANKS, Shards, shards_of


class DistributedModelParallel(DistributedDataParallel):
    """Shards a model's tables over the ranks, in place, and replicates the rest as DDP does.

    Gradients are averaged over the ranks. Every rank must make the same forward passes, backward
    passes and steps, but within a pass each may look up other features, or none.
    """

    def __init__(self, model: torch.nn.Module, process_group: Any = None, **options: Any) -> None:
        """The options are DDP's. Tables that the ranks have already filled are divided among them:
        where several ranks have a key, the lowest one's row is kept."""
        if not dist.is_initialized():
            raise RuntimeError(
                "DistributedModelParallel needs a process group: start the script with torchrun, "
                "and call torch.distributed.init_process_group first"
            )
        require_known_pytorch()
        mesh = options.get("device_mesh")
        group = process_group or (mesh.get_group() if mesh else dist.group.WORLD)
        leave_tables_out_of_ddp(model)
        replicates = any(p.requires_grad for p in dense_parameters(model))
        if replicates:
            super().__init__(model, process_group=process_group, **options)
        else:  # DDP would refuse it.
            torch.nn.Module.__init__(self)
            self.module, self.process_group, self.require_backward_grad_sync = model, group, True
            for constant in (*dense_parameters(model), *model.buffers()):
                dist.broadcast(constant.detach(), dist.get_global_rank(group, 0), group)
        self._replicates, self._is_serving = replicates, False
        self._shards, self._has_run = _shard(model, group), False
        if replicates and self._shards.tables:
            model.register_forward_pre_hook(_require_wrapper)
            self._shards.replicated = list(dense_parameters(model))

    def forward(self, *inputs: Any, **options: Any) -> Any:
        """If it raises on one rank, all raise a `sparsefluid.Error` with that rank's number."""
        if self._is_serving:
            return self.module(*inputs, **options)
        if self._ddp_would_talk_first():
            self._shards.agree("the start of a forward pass")
        self._has_run = True
        self._shards.has_wrapped_pass |= torch.is_grad_enabled()
        output = (super().forward if self._replicates else self._run_ddp_forward)(
            *inputs, **options
        )
        self._push_after_backward_from(output)
        return output

    @contextlib.contextmanager
    def serving(self) -> Iterator[None]:
        """For evaluation in which the ranks have different numbers of batches, perhaps none.

        Every rank enters the block, which turns gradients off. One that reaches its end answers the
        others' lookups until they all have. So make no other collective inside it.
        """
        was_serving, self._is_serving = self._is_serving, True
        try:
            with torch.no_grad(), self._shards.lookups("a serving() block"):
                yield
        finally:
            self._is_serving = was_serving

    def traffic(self) -> dict[str, int]:
        """As `sparsefluid.distributed.traffic`, without DDP's own collectives."""
        return self._shards.traffic()

    def join_hook(self, **_: Any) -> NoReturn:
        raise RuntimeError(
            "a rank that has joined could not answer lookups in its shards. Give it empty batches "
            "until all ranks have run out, or to evaluate, use model.serving()"
        )

    def _ddp_would_talk_first(self) -> bool:
        """It would then wait for a rank that is making another call, with no word of why."""
        if not self._replicates:
            return False
        rebuilds_buckets = self.static_graph or not self.find_unused_parameters
        may_rebuild = self._has_run and rebuilds_buckets and not self._has_rebuilt_buckets
        return bool(self.will_sync_module_buffers() or (may_rebuild and torch.is_grad_enabled()))

    def _run_ddp_forward(self, *inputs: Any, **options: Any) -> Any:
        """Between DDP's own work before and after, which all ranks then skip alike on an error."""
        run = super()._run_ddp_forward if self._replicates else self.module
        mode = "training" if self.module.training else "evaluation"
        with self._shards.lookups(f"a forward pass in {mode}"):
            return run(*inputs, **options)

    @torch.compiler.disable
    def _push_after_backward_from(self, output: Any) -> None:
        """A rank that has looked nothing up must still receive the others' gradients."""
        if torch.is_grad_enabled() and any(table.requires_grad for table in self._shards.tables):
            for tensor in _find_tensors(output):
                if tensor.grad_fn is not None:
                    tensor.register_hook(self._shards.push_after_backward)


@torch.compiler.disable
def _require_wrapper(model: torch.nn.Module, *_: Any) -> None:
    shards = shards_of(next(iter(table_parameters(model)), None))
    if shards and not shards.is_in_a_pass and model.training and torch.is_grad_enabled():
        raise RuntimeError(NOT_AVERAGED_OVER_RANKS)


def leave_tables_out_of_ddp(model: torch.nn.Module) -> None:
    names = {name for name, p in model.named_parameters(remove_duplicate=False) if is_table(p)}
    names |= {f".{name}" for name in names if "." not in name}  # As DDP also spells the root's own.
    model._ddp_params_and_buffers_to_ignore = sorted(
        names.union(getattr(model, "_ddp_params_and_buffers_to_ignore", ()))
    )


def _shard(model: torch.nn.Module, group: Any) -> Shards:
    """Tables that an earlier wrapper sharded over the same group stay as they are."""
    tables = list(table_parameters(model))
    earlier = {shards for table in tables if (shards := shards_of(table))}
    if len(earlier) > 1 or any(shards.torch_group is not group for shards in earlier):
        raise ValueError(
            "some of the model's tables are already sharded over another process group, or by "
            "separate wrappers. Wrap the whole model once, or load a checkpoint into a new one"
        )
    shards = earlier.pop() if earlier else Shards(group)
    shards.share_the_host()
    shards.divide([table for table in tables if shards_of(table) is None])
    return shards
