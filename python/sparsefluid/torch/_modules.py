"""`torch.nn.Embedding` and `EmbeddingBag`, on tables that grow."""

import contextlib
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch.nn import functional

from .. import _native, core
from .._types import as_int64
from ._arguments import CANNOT_TRACE, keys_of, outside_graphs, refuses_a_size, require_tensor
from ._batches import Batch, Pooling
from ._devices import copy_of, on_current_stream
from ._lookups import Request, look_up
from ._parameter import TableParameter, is_table
from ._programs import Runner
from ._rowless import new_seed
from ._state_dicts import load_table, save_table
from ._storage import Spec, require_storable, without_optimizer
from ._warnings import warn

_Module = TypeVar("_Module", bound="_TableModule")
_UNIT_VARIANCE = math.sqrt(3)
_WEIGHT_WAS_REPLACED = (
    "a sparsefluid module's weight stands for its table, so no ordinary tensor can replace it. To "
    "give it rows, use from_pretrained or module.table.assign. FSDP cannot shard it: leave it out "
    "with ignored_params or ignored_modules, or use sparsefluid.distributed"
)


class _TableModule(torch.nn.Module):
    weight: TableParameter

    @refuses_a_size
    def __init__(
        self,
        embedding_dim: int,
        *,
        padding_idx: int | None = None,
        init_range: float = _UNIT_VARIANCE,
        min_count: int | None = None,
        ttl_steps: int | None = None,
        max_keys: int | None = None,
        max_waiting: int = 1 << 22,
        max_norm: None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        """`padding_idx` is a literal key that reads as zeros. New rows lie within ±`init_range`.

        `nn.init.normal_`, `uniform_`, `constant_` and `zeros_` on `weight` change that.
        The bounds are those of `layers.sparse_embedding`, with `ttl_steps` in optimizer steps.
        Gradients are sparse whatever `sparse` says.
        """
        super().__init__()
        if max_norm is not None or scale_grad_by_freq:
            raise ValueError("max_norm and scale_grad_by_freq are not supported")
        if not 0 <= init_range < math.inf or 0 in (ttl_steps, max_keys):
            raise ValueError("init_range cannot be negative, nor ttl_steps or max_keys 0")
        self.embedding_dim = operator.index(embedding_dim)
        self.padding_idx = (
            None if padding_idx is None else int(as_int64([padding_idx], "padding_idx")[0])
        )
        if dtype is not None and dtype is not float:
            require_storable(dtype)
        bounds = min_count or 1, max_waiting, ttl_steps or 0, max_keys or 0
        spec = Spec(self.embedding_dim, "", "", -init_range, init_range, new_seed(), *bounds)
        self.weight = TableParameter.of(
            spec, torch.empty(0, device=device, dtype=dtype, requires_grad=True)
        )
        self._runner = Runner(ends_steps=False)

    @classmethod
    def from_pretrained(
        cls: type[_Module],
        embeddings: torch.Tensor,
        freeze: bool = True,
        *,
        keys: Any = None,
        **options: Any,
    ) -> _Module:
        """Row i is that of `keys[i]`, or by default of the key i. A frozen table does not grow."""
        require_tensor(embeddings, "embeddings")
        if embeddings.dim() != 2:
            raise ValueError(f"embeddings must be [rows, width], not {list(embeddings.shape)}")
        options = {"device": embeddings.device, "dtype": embeddings.dtype} | options
        module = cls(embeddings.shape[1], **options)
        rows = embeddings.detach().to(module.weight.spec.computed_in).resolve_neg().contiguous()
        keys = torch.arange(len(rows), device="cpu") if keys is None else keys
        keys = keys.numpy(force=True) if torch.is_tensor(keys) else keys
        with on_current_stream(module.weight.device):
            module.table.assign(keys, rows)
            padding = [] if module.padding_idx is None else [module.padding_idx]
            if module.table.lookup(padding).any():
                warn(
                    "the key padding_idx reads as zeros, not as its pretrained row. Zero that row, "
                    "or to keep it, leave padding_idx out"
                )
            module.weight.is_renumbered = not np.array_equal(
                module.weight.table.rows().numpy(), np.arange(len(rows))
            )
        module.weight.requires_grad = not freeze
        return module

    @property
    def table(self) -> core.Table:
        """The handle, to read, assign and erase rows by key."""
        table = core.SelectedRows._of(self.weight.table)
        assert isinstance(table, core.Table)
        return table

    def reset_optimizer_state(self) -> None:
        """Without this, a new optimizer goes on from the state that the last of its kind left."""
        self.weight.load(without_optimizer(self.weight.state()))

    def extra_repr(self) -> str:
        return f"{self.embedding_dim}, keys={len(self.table)}"

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "weight" and torch.is_tensor(value) and not is_table(value):
            raise TypeError(_WEIGHT_WAS_REPLACED)
        super().__setattr__(name, value)

    def __prepare_scriptable__(self) -> None:
        raise RuntimeError(CANNOT_TRACE)

    def _request_for(self, batch: Batch, finish: Callable[[torch.Tensor], torch.Tensor]) -> Request:
        table = self.weight
        if not is_table(table):
            raise TypeError(_WEIGHT_WAS_REPLACED)
        return Request(table, self.training and table.requires_grad, batch, finish)

    @contextlib.contextmanager
    def _without_weight(self) -> Iterator[None]:
        """Hides `weight`, so that PyTorch handles only a subclass's other parameters."""
        weight, self._parameters["weight"] = self.weight, None
        try:
            yield
        finally:
            self._parameters["weight"] = weight

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Any:
        self.weight.convert(fn)
        with self._without_weight():
            return super()._apply(fn, recurse)

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        del destination[f"{prefix}weight"]
        save_table(self.weight, destination, prefix)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        state = {
            name[len(prefix) :]: v for name, v in state_dict.items() if name.startswith(prefix)
        }
        try:
            needed = load_table(self.weight, state, prefix, missing_keys)
        except (_native.Error, LookupError, TypeError, ValueError) as error:
            error_msgs.append(f"cannot load the table {prefix}*: {error}")
            return
        rest = {prefix + name: value for name, value in state.items() if name not in needed}
        with self._without_weight():
            super()._load_from_state_dict(
                rest, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
            )


class Embedding(_TableModule):
    """Gives each key's row. In training a new key gets one; after `eval()` it reads as zeros."""

    @outside_graphs
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return look_up(self._runner, [self._request(input)])[0]

    def _request(self, input: torch.Tensor) -> Request:
        keys = keys_of(input)
        shape = *input.shape, self.embedding_dim
        return self._request_for(
            Batch(keys, self.padding_idx),
            lambda rows: rows if input.dim() == 1 else rows.view(shape),
        )


class EmbeddingBag(_TableModule):
    """Gives the "sum", "mean" or "max" of each bag's rows, with zeros for an empty bag."""

    @refuses_a_size
    def __init__(
        self,
        embedding_dim: int,
        *,
        mode: str = "mean",
        include_last_offset: bool = False,
        **options: Any,
    ) -> None:
        """The options are those of `Embedding`."""
        if mode not in ("sum", "mean", "max"):
            raise ValueError(f'mode must be "sum", "mean" or "max", not {mode!r}')
        super().__init__(embedding_dim, **options)
        self.mode, self.include_last_offset = mode, include_last_offset

    @outside_graphs
    def forward(
        self,
        input: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        return look_up(self._runner, [self._request(input, offsets, per_sample_weights)])[0]

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"

    def _request(
        self,
        input: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
    ) -> Request:
        keys, ends, weights = keys_of(input), self._ends_of(input, offsets), per_sample_weights
        if weights is not None:
            require_tensor(weights, "per_sample_weights")
            if self.mode != "sum" or weights.shape != input.shape:
                raise ValueError('per_sample_weights needs mode="sum", and the shape of the input')
            weights = weights.reshape(-1)[: ends[-1]].to(self.weight.spec.computed_in)
        keys = keys[: ends[-1]]
        if self.padding_idx is not None and self.mode != "sum":
            is_kept = keys != self.padding_idx
            keys, ends = keys[is_kept], functional.pad(is_kept.cumsum(0), (1, 0)).cpu()[ends]

        if self.mode != "max" and not (weights is not None and weights.requires_grad):
            pooling = Pooling.SUM if self.mode == "sum" else Pooling.AVERAGE
            kept = None if weights is None else copy_of(weights)
            return self._request_for(
                Batch(keys, self.padding_idx, pooling, ends, kept), lambda x: x
            )

        # The gradient of these needs every row, so PyTorch pools them.
        def pool(rows: torch.Tensor) -> torch.Tensor:
            in_order, starts = (
                torch.arange(len(rows), device=rows.device),
                ends[:-1].to(rows.device),
            )
            return functional.embedding_bag(
                in_order, rows, starts, mode=self.mode, per_sample_weights=weights
            )

        return self._request_for(Batch(keys, self.padding_idx), pool)

    def _ends_of(self, input: torch.Tensor, offsets: torch.Tensor | None) -> torch.Tensor:
        """Where each bag starts, and then where the last one ends, on the host."""
        if offsets is not None:
            require_tensor(offsets, "offsets")
        if input.dim() == 2 and offsets is None:
            return torch.arange(len(input) + 1, device="cpu") * input.shape[1]
        if input.dim() != 1 or offsets is None or offsets.dim() != 1 or offsets.is_floating_point():
            raise ValueError(
                "input must be [bags, keys] alone, or a list of keys with a list of offsets"
            )
        ends = offsets.numpy(force=True).astype(np.int64)
        if not self.include_last_offset:
            ends = np.append(ends, len(input) if len(ends) else 0)
        if len(ends) == 0 or ends[0] != 0 or ends[-1] > len(input) or (ends[1:] < ends[:-1]).any():
            raise ValueError(
                f"offsets must start at 0, never fall, and stay within the {len(input)} keys"
            )
        return torch.from_numpy(ends)


class EmbeddingCollection(torch.nn.ModuleDict):
    """Modules by feature, all looked up in one call. Features may share a module."""

    def __init__(self, modules: Mapping[str, Embedding | EmbeddingBag]) -> None:
        if strays := [name for name, m in modules.items() if not isinstance(m, _TableModule)]:
            raise TypeError(f"the feature {strays[0]!r} needs an Embedding or EmbeddingBag of ours")
        super().__init__(modules)
        self._runner = Runner(ends_steps=False)

    @outside_graphs
    def forward(
        self, features: Mapping[str, torch.Tensor | tuple[torch.Tensor, ...]]
    ) -> dict[str, torch.Tensor]:
        """Takes some of the features: each one's input, or a tuple of its module's arguments."""
        if strays := [name for name in features if name not in self]:
            raise KeyError(f"there is no feature {strays[0]!r}, only {', '.join(self)}")
        arguments = {name: _arguments_in(given) for name, given in features.items()}
        if not all(_only_looks_up(self[name]) for name in features):
            return {name: self[name](*given) for name, given in arguments.items()}
        requests = [self[name]._request(*given) for name, given in arguments.items()]
        return dict(zip(features, look_up(self._runner, requests) if requests else [], strict=True))


def _arguments_in(given: Any) -> Sequence[Any]:
    """A list of numbers is taken as one argument, which the module then names as the mistake."""
    is_several = isinstance(given, tuple | list) and given and not isinstance(given[0], int)
    return given if is_several else [given]


def _only_looks_up(module: torch.nn.Module) -> bool:
    """Whether it has no hooks and no `forward` of its own, so that it need not be called."""
    forward = getattr(module.forward, "__func__", None)
    return forward in (Embedding.forward, EmbeddingBag.forward) and not (
        module._forward_pre_hooks
        or module._forward_hooks
        or module._backward_pre_hooks
        or module._backward_hooks
    )
