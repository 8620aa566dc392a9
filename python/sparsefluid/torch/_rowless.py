"""What PyTorch's functions do with a module's `weight`, which as a tensor has no rows.

Initializers decide the table's new rows. Whatever would read or write the rows raises.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

import torch
from torch.utils._pytree import tree_leaves

from ._callers import callers_in, is_called_from

NOT_AVERAGED = (
    "AveragedModel cannot average a sparsefluid table, so its copy would keep the rows that it "
    "started with. Give it only the model's dense part, or freeze the table"
)
NO_FSDP = (
    "FSDP cannot shard it: leave it out with ignored_params or ignored_modules, or use "
    "DistributedModelParallel"
)
_ADVICE = (
    "a sparsefluid module's weight stands for its table, and has no rows. Read and write rows with "
    "module.table.lookup and module.table.assign, or start from_pretrained. For a tied output "
    "layer or a penalty, use the rows of some keys, as in hidden @ module(candidates).T. Give code "
    "that loops over parameters sparsefluid.torch.dense_parameters(model)"
)
# These return a tensor or a list, yet need no rows.
_HARMLESS = {"_base", "_grad", "grad", "requires_grad_", "detach_", "share_memory_", "__dir__"}
_MOVES = {"to", "cpu", "cuda", "float", "contiguous"}  # Harmless if they return their input.
_HOOKS = {"register_hook", "register_post_accumulate_grad_hook"}


class _Table(Protocol):
    """What is needed here of a `TableParameter`, whose module imports this one."""

    shape: torch.Size
    requires_grad: bool
    padding_keys: frozenset[int]

    def convert(self, change: Callable[[torch.Tensor], torch.Tensor]) -> None: ...
    def draw_new_rows(self, **initializer: Any) -> None: ...


class Rowless(torch.Tensor):
    """A table's parameter, or what its `data` and `detach()` give."""

    @property
    def owner(self) -> _Table:
        raise NotImplementedError

    @classmethod
    def __torch_function__(
        cls,
        func: Callable[..., Any],
        types: Iterable[type],
        args: tuple[Any, ...] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            if func in _COMMON_GETTERS or (torch.compiler.is_compiling() and func in _SIZES):
                return func(*args, **(kwargs or {}))
            return _call(func, args, dict(kwargs or {}))


_COMMON_GETTERS = {
    getattr(torch.Tensor, name).__get__ for name in ("device", "dtype", "requires_grad")
}
# Outside compiled code, these may be all that an initializer calls before it gives up.
_SIZES = {torch.Tensor.shape.__get__, torch.Tensor.size, torch.Tensor.dim, torch.Tensor.numel}


class _Detached(Rowless):
    _owner: _Table

    @property
    def owner(self) -> _Table:
        return self._owner

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.clone().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        return self.clone()


class _PaddingRow(torch.Tensor):
    """What `weight[padding_idx]` gives. Initializers zero that row, and nothing may set it."""

    @classmethod
    def __torch_function__(
        cls,
        func: Callable[..., Any],
        types: Iterable[type],
        args: tuple[Any, ...] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            result = func(*args, **(kwargs or {}))
            rows = [x for x in tree_leaves((args, kwargs)) if isinstance(x, cls)]
            _require_zeros(rows)
            is_view = type(result) is torch.Tensor and any(
                row.untyped_storage().data_ptr() == result.untyped_storage().data_ptr()
                for row in rows
            )
            return result.as_subclass(cls) if is_view else result


def _require_zeros(padding_rows: list[torch.Tensor]) -> None:
    if any(row.any() for row in padding_rows):
        raise RuntimeError("the key padding_idx always reads as zeros, and cannot be set")


def _is_padding(table: _Table, index: Any) -> bool:
    key, *columns = index if isinstance(index, tuple) and index else (index,)
    return type(key) is int and key in table.padding_keys and columns in ([], [slice(None)])


@torch.compiler.disable
def _call(func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name = func.__name__
    if name in ("__get__", "__set__"):
        name = getattr(getattr(func, "__self__", None), "__name__", name)
    subject = args[0] if args else kwargs.get("tensor")
    table = subject.owner if isinstance(subject, Rowless) else None

    if table is not None:
        if (initializer := _running_initializer() or name) in _INITIALIZERS:
            if name in _INITIALIZERS:
                kwargs.pop("tensor", None)
                _INITIALIZERS[name](table, *args[1:], **kwargs)
                return subject
        elif initializer in _OTHER_INITIALIZERS:
            raise RuntimeError(
                f"{initializer} cannot initialize a sparsefluid table, whose rows are drawn as "
                "keys come. Use nn.init.normal_, uniform_, constant_ or zeros_"
            )
        if name in ("__getitem__", "__setitem__") and _is_padding(table, args[1]):
            row = args[0].new_zeros(table.shape[1])
            if name == "__getitem__":
                return row.as_subclass(_PaddingRow)
            row[:] = args[2]
            return _require_zeros([row])
        if name == "data" and len(args) == 2:
            return _set_data(table, args[1])
        if name in ("data", "detach"):
            detached = func(*args).as_subclass(_Detached)
            detached._owner = table
            return detached
        if name in _HOOKS:
            raise RuntimeError(
                f"a hook from {name} would never receive a sparsefluid table's gradient. Hook the "
                "module's output or only dense_parameters(model), or change weight.grad before the "
                "step"
            )
    if name in ("backward", "grad"):  # `_lookups` deals with these.
        return func(*args, **kwargs)
    if "update_parameters" in callers_in("torch.optim.swa_utils"):
        tables = (x.owner for x in tree_leaves(args) if isinstance(x, Rowless))
        if any(table.requires_grad for table in tables):
            raise RuntimeError(NOT_AVERAGED)
        return func(*args, **kwargs)

    try:
        result = func(*args, **kwargs)
    except (IndexError, RuntimeError) as error:
        raise type(error)(f"{error}\n{name} failed, and {_ADVICE}") from None
    if _needs_rows(name, result, table is not None) and not (name in _MOVES and result is subject):
        if is_called_from("torch.distributed.fsdp", "torch.distributed._composable.fsdp"):
            raise TypeError(f"a sparsefluid module's weight stands for its table. {NO_FSDP}")
        raise RuntimeError(f"{name} does not reach the table: {_ADVICE}")
    return result


def _needs_rows(name: str, result: Any, is_subject: bool) -> bool:
    if name in _HARMLESS or name.startswith("new") or name.endswith("_like"):
        return False
    if name in ("to", "type_as") and not is_subject:
        return False
    return (
        isinstance(result, list)
        or hasattr(result, "__array__")
        or name.startswith("_foreach_")
        or name == "__setitem__"
        or (isinstance(result, tuple) and any(map(torch.is_tensor, result)))
    )


def _set_data(table: _Table, value: torch.Tensor) -> None:
    if value.shape != table.shape:
        raise RuntimeError(f"setting data does not reach the table: {_ADVICE}")
    table.convert(lambda like: like.to(value.device, value.dtype))


def _running_initializer() -> str | None:
    """The function of `nn.init` that the user called. Many end in a call to `normal_`, say."""
    names = reversed(callers_in("torch.nn.init"))
    return next(
        (name for name in names if name in _INITIALIZERS or name in _OTHER_INITIALIZERS), None
    )


def _normal(table: _Table, mean: float = 0, std: float = 1, generator: Any = None) -> None:
    table.draw_new_rows(normal=(float(mean), float(std)), seed=new_seed(generator))


def _uniform(
    table: _Table, a: float = 0, b: float = 1, generator: Any = None, **bounds: float
) -> None:
    """The tensor's method calls its bounds `from` and `to`."""
    low, high = float(bounds.get("from", a)), float(bounds.get("to", b))
    table.draw_new_rows(min=low, max=high, normal=None, seed=new_seed(generator))


def _constant(table: _Table, val: float = 0, value: float | None = None) -> None:
    """The tensor's method calls it `value`."""
    constant = float(val if value is None else value)
    table.draw_new_rows(min=constant, max=constant, normal=None)


def new_seed(generator: torch.Generator | None = None) -> int:
    device = generator.device if generator else "cpu"
    return int(torch.randint(2**31, (), generator=generator, device=device))


_INITIALIZERS: dict[str, Callable[..., None]] = {
    "normal_": _normal,
    "uniform_": _uniform,
    **dict.fromkeys(("constant_", "fill_", "zero_", "zeros_", "ones_"), _constant),
}
_OTHER_INITIALIZERS = {
    name for name in dir(torch.nn.init) if name.endswith("_") and not name.startswith("_")
} - _INITIALIZERS.keys()
