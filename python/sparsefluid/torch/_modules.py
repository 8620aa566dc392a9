"""`torch.nn.Embedding` and `EmbeddingBag`, on tables that grow."""

import contextlib
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch.nn import functional

from .. import _native, core
from .._runtime._tiering import MemoryLimit, SpillDir, bytes_in, folder_in
from .._types import Array, as_int64
from ._arguments import CANNOT_TRACE, keys_of, outside_graphs, refuses_a_size, require_tensor
from ._batches import Batch, Pooling
from ._devices import copy_of, on_current_stream
from ._gradients import merged_rows
from ._jagged import Window, as_jagged, windows_of
from ._lookups import Settings, look_up, look_up_as_given, prefetch
from ._parameter import TableParameter, is_table
from ._rowless import NO_FSDP, new_seed
from ._saving._state_dicts import load_table, save_table
from ._sharding._edits import ShardHandle
from ._storage import Spec, require_storable
from ._table_set import Request, set_of

_Module = TypeVar("_Module", bound="_TableModule")
_POOLINGS = {"sum": int(Pooling.SUM), "mean": int(Pooling.AVERAGE)}
_UNIT_VARIANCE = math.sqrt(3)
_UNSUPPORTED = "max_norm and scale_grad_by_freq are not supported"
# The settings that belong to a table and not to a module, with their defaults.
_LIMITS = {"min_count": 1, "ttl_steps": 0, "max_keys": 0, "eviction": "lru", "memory_limit": 0}
_WEIGHT_WAS_REPLACED = (
    "a sparsefluid module's weight stands for its table, so no ordinary tensor can replace it. To "
    f"give it rows, use from_pretrained or module.table.assign. {NO_FSDP}"
)


class _TableModule(torch.nn.Module):
    weight: TableParameter
    # Code that expects PyTorch's own module reads these. `weight.grad` is never a sparse tensor.
    max_norm, norm_type, scale_grad_by_freq, sparse = None, 2.0, False, False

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
        eviction: str = "lru",
        memory_limit: MemoryLimit = None,
        spill_dir: SpillDir = None,
    ) -> None:
        """`padding_idx` is a literal key that reads as zeros. New rows lie within ±`init_range`.

        `nn.init.normal_`, `uniform_`, `constant_` and `zeros_` on `weight` change that.
        The bounds and the memory limit are those of `layers.sparse_embedding`, with `ttl_steps` in
        optimizer steps. Gradients are sparse whatever `sparse` says.
        """
        torch.nn.Module.__init__(self)  # That of nn.Embedding would make a weight of fixed size.
        if max_norm is not None or scale_grad_by_freq:
            raise ValueError(_UNSUPPORTED)
        if not 0 <= init_range < math.inf or 0 in (ttl_steps, max_keys):
            raise ValueError("init_range cannot be negative, nor ttl_steps or max_keys 0")
        self.embedding_dim = operator.index(embedding_dim)
        self.padding_idx = (
            None if padding_idx is None else int(as_int64([padding_idx], "padding_idx")[0])
        )
        if dtype is not None and dtype is not float:
            require_storable(dtype)
        bounds = min_count or 1, max_waiting, ttl_steps or 0, max_keys or 0
        spec = Spec(
            self.embedding_dim,
            "",
            "",
            -init_range,
            init_range,
            new_seed(),
            *bounds,
            eviction=eviction,
            memory_limit=bytes_in(memory_limit),
            spill_dir=folder_in(spill_dir),
        )
        self.weight = TableParameter.of(
            spec, torch.empty(0, device=device, dtype=dtype, requires_grad=True)
        )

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
                raise ValueError(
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
        if self.weight.group is not None and self.weight.group.size > 1:
            return ShardHandle.on(self.weight)
        table = core.SelectedRows._of(self.weight.table)
        assert isinstance(table, core.Table)
        return table

    def reset_optimizer_state(self) -> None:
        """Without this, a new optimizer goes on from the state that the last of its kind left."""
        self.weight.drop_optimizer_state()

    def sparse_grad(self) -> tuple[torch.Tensor, torch.Tensor] | None:
        """The distinct keys that have a gradient, and their rows of `weight.grad`, not copied.

        Of a sharded table, they are those that this rank owns.
        """
        table = self.weight
        if (rows := merged_rows(table.gradient, table.home)) is None:
            return None
        with on_current_stream(table.home):
            keys = table.gradient.merged_keys().to(rows.device)
        return keys, rows[: len(keys)]

    @outside_graphs
    def prefetch(self, *arguments: Any, **options: Any) -> None:
        """Announces the arguments of a coming call, so that work on its keys can start now.

        A disk starts to read the rows that have spilled, and a sharded table to route the keys. It
        changes no result, and is never a collective.
        """
        prefetch([self.weight], self, lambda: [self._request(*arguments, **options)])

    def _look_up(self, *arguments: Any) -> torch.Tensor:
        if results := look_up_directly([self], [arguments]):
            return results[0]
        tables = set_of([self.weight])
        with tables.lookups():
            return look_up(tables, self, [self._request(*arguments)])[0]

    def _settings(self, table: TableParameter) -> Settings | None:
        """Returns None if its arguments always need work in Python."""
        trains = table.requires_grad
        return table.gradient, trains, bool(trains and self.training), self.padding_idx, 0, False

    def _request(self, *arguments: Any, **options: Any) -> Request:
        raise NotImplementedError

    def extra_repr(self) -> str:
        limit = self.weight.spec.memory_limit
        return f"{self.embedding_dim}, keys={len(self.table)}" + f", memory_limit={limit}" * bool(
            limit
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "weight" and torch.is_tensor(value) and not is_table(value):
            raise TypeError(_WEIGHT_WAS_REPLACED)
        if name == "weight" and is_table(value) and value.spec.width != self.embedding_dim:
            raise ValueError(
                f"modules that share a table need one embedding_dim, not {self.embedding_dim} and "
                f"{value.spec.width}"
            )
        own = self._parameters.get(name) if name == "weight" and is_table(value) else None
        if is_table(own):
            _require_limits_kept(own.spec, value.spec)
        if name in ("max_norm", "scale_grad_by_freq") and value:
            raise ValueError(_UNSUPPORTED)
        super().__setattr__(name, value)
        if name in ("weight", "padding_idx"):
            self._tell_table_of_padding()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._tell_table_of_padding()

    def _tell_table_of_padding(self) -> None:
        if is_table(table := self._parameters.get("weight")) and self.padding_idx is not None:
            table.padding_keys |= {self.padding_idx}

    def __prepare_scriptable__(self) -> None:
        raise RuntimeError(CANNOT_TRACE)

    def _request_for(
        self, batch: Batch, finish: Callable[[torch.Tensor], torch.Tensor], samples: int | None
    ) -> Request:
        table = self.weight
        if not is_table(table):
            raise TypeError(_WEIGHT_WAS_REPLACED)
        if grows := self.training and table.requires_grad:
            table.is_as_loaded = False
            table.take_back_failed_step()
        return Request(table, grows, batch, finish, samples)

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


def look_up_directly(
    modules: Sequence[Any],
    arguments: list[Any],
    windows: Sequence[Window] | None = None,
    joined: bool = False,
) -> Sequence[torch.Tensor] | None:
    """The quick way to look our modules up, as `look_up_as_given`. It may return None."""
    tables, settings = [], []
    with torch._C.DisableTorchFunctionSubclass():
        for module in modules:
            table = module._parameters.get("weight")
            if type(table) is not TableParameter or table.group is not None:
                return None
            tables.append(table)
            settings.append(module._settings(table))
    if None in settings:
        return None
    if results := look_up_as_given(tables, settings, arguments, windows, joined):
        return results
    if windows is None and (jagged := windows_of(arguments)):
        return look_up_as_given(tables, settings, *jagged, joined)
    return None


def _require_limits_kept(own: Spec, shared: Spec) -> None:
    for name, default in _LIMITS.items():
        if (asked := getattr(own, name)) not in (default, getattr(shared, name)):
            raise ValueError(
                f"a shared table keeps its own {name}, so this module's {name}={asked!r} would be "
                "dropped. Give it to the module whose table is shared"
            )


class Embedding(_TableModule, torch.nn.Embedding):
    """Gives each key's row. In training a new key gets one; after `eval()` it reads as zeros.

    For a jagged input, the result is a jagged nested tensor.
    """

    @outside_graphs
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return self._look_up(input)

    def _request(self, input: torch.Tensor) -> Request:
        if jagged := as_jagged(input):
            return self._request_for(
                Batch(keys_of(jagged.values), self.padding_idx), jagged.nested, None
            )
        keys = keys_of(input)
        shape = *input.shape, self.embedding_dim
        return self._request_for(
            Batch(keys, self.padding_idx),
            lambda rows: rows if input.dim() == 1 else rows.view(shape),
            shape[0] if input.dim() > 0 else None,
        )


class EmbeddingBag(_TableModule, torch.nn.EmbeddingBag):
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
        return self._look_up(input, offsets, per_sample_weights)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"

    def _settings(self, table: TableParameter) -> Settings | None:
        mode, padding, trains = self.mode, self.padding_idx, table.requires_grad
        if mode != "sum" and (mode != "mean" or padding is not None):
            return None
        grows, has_last = trains and self.training, self.include_last_offset
        return table.gradient, trains, bool(grows), padding, _POOLINGS[mode], bool(has_last)

    def _request(
        self,
        input: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
    ) -> Request:
        weights, has_last = per_sample_weights, self.include_last_offset
        if jagged := as_jagged(input):
            if offsets is not None:
                raise ValueError("a jagged input has its own offsets, so give no others")
            if jagged_weights := as_jagged(weights):
                weights = jagged_weights.values
            input, offsets, has_last = jagged.values, jagged.offsets, True
            weights = jagged.weights if weights is None else weights
        keys, ends = keys_of(input), _ends_of(input, offsets, has_last)
        if weights is not None:
            require_tensor(weights, "per_sample_weights")
            if self.mode != "sum" or weights.shape != input.shape:
                raise ValueError('per_sample_weights needs mode="sum", and the shape of the input')
            weights = weights.reshape(-1)[: ends[-1]].to(self.weight.spec.computed_in)
        if ends[-1] < keys.numel():
            keys = keys[: ends[-1]]
        if self.padding_idx is not None and self.mode != "sum":
            is_kept = keys != self.padding_idx
            keys, ends = (
                keys[is_kept],
                functional.pad(is_kept.cumsum(0), (1, 0)).numpy(force=True)[ends],
            )

        if self.mode != "max" and not (weights is not None and weights.requires_grad):
            pooling = Pooling.SUM if self.mode == "sum" else Pooling.AVERAGE
            kept = None if weights is None else copy_of(weights)
            return self._request_for(
                Batch(keys, self.padding_idx, pooling, ends, kept), lambda x: x, len(ends) - 1
            )

        # The gradient of these needs every row, so PyTorch pools them.
        def pool(rows: torch.Tensor) -> torch.Tensor:
            in_order, starts = (
                torch.arange(len(rows), device=rows.device),
                torch.from_numpy(ends[:-1]).to(rows.device),
            )
            return functional.embedding_bag(
                in_order, rows, starts, mode=self.mode, per_sample_weights=weights
            )

        return self._request_for(Batch(keys, self.padding_idx), pool, len(ends) - 1)


def _ends_of(input: torch.Tensor, offsets: torch.Tensor | None, has_last: bool) -> Array:
    """Where each bag starts, and then where the last one ends, on the host."""
    if offsets is not None:
        require_tensor(offsets, "offsets")
    if input.dim() == 2 and offsets is None:
        return np.arange(len(input) + 1) * input.shape[1]
    if input.dim() != 1 or offsets is None or offsets.dim() != 1 or offsets.is_floating_point():
        raise ValueError(
            "input must be [bags, keys] alone, or a list of keys with a list of offsets"
        )
    given, count = offsets.numpy(force=True), input.numel()
    ends = np.empty(len(given) + (not has_last), np.int64)
    ends[-1:] = count if len(given) else 0
    ends[: len(given)] = given
    if len(ends) == 0 or ends[0] != 0 or ends[-1] > count or (ends[1:] < ends[:-1]).any():
        raise ValueError(f"offsets must start at 0, never fall, and stay within the {count} keys")
    return ends
