"""Checks what a module is called with, and names the way out of each mistake."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor

from ._devices import copy_of

_Arguments = ParamSpec("_Arguments")

CANNOT_TRACE = (
    "a sparsefluid table cannot be traced, scripted or exported, since a graph cannot hold it. Do "
    "that to sparsefluid.torch.freeze(model), or to the dense part of the model and give it the "
    "looked-up rows, or use torch.compile without fullgraph"
)

# Makes a function a graph break. From PyTorch 2.7 on, a capture that allows none can say why.
outside_graphs = (
    torch.compiler.disable(reason=CANNOT_TRACE)
    if "reason" in inspect.signature(torch.compiler.disable).parameters
    else torch.compiler.disable
)


def refuses_a_size(init: Callable[_Arguments, None]) -> Callable[_Arguments, None]:
    """For a module's `__init__`, which is often first called as PyTorch's would be."""

    @functools.wraps(init)
    def checked(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> None:
        if len(arguments) > 2 or "num_embeddings" in options:
            name = type(arguments[0]).__name__
            raise TypeError(
                f"a sparsefluid {name} grows, so it takes no num_embeddings: write "
                f"{name}(embedding_dim), and give the options by keyword"
            )
        init(*arguments, **options)

    return checked


def require_tensor(value: Any, name: str) -> None:
    if isinstance(value, FakeTensor | FunctionalTensor | torch.fx.Proxy) or torch.jit.is_tracing():
        raise RuntimeError(CANNOT_TRACE)
    if not isinstance(value, torch.Tensor):
        kind = f"{type(value).__module__}.{type(value).__name__}".removeprefix("builtins.")
        raise TypeError(f"{name} must be a torch.Tensor, not {kind}; use torch.as_tensor({name})")
    if value.is_nested:
        raise TypeError(f"{name} cannot be a nested tensor here; pass its values()")
    if torch._C._are_functorch_transforms_active():
        raise RuntimeError(
            "torch.func cannot transform a lookup in a sparsefluid table. Look the keys up first, "
            "and transform a function of the rows"
        )


def keys_of(input: torch.Tensor) -> torch.Tensor:
    """A flat copy, since it must last until the step. Unsigned keys are taken bit for bit."""
    require_tensor(input, "keys")
    if input.dtype not in (torch.int32, torch.int64, torch.uint64):
        raise TypeError(
            f"keys must be int64, int32 or uint64, not {input.dtype}; convert whole numbers with "
            "keys.long()"
        )
    keys = input.view(torch.int64) if input.dtype == torch.uint64 else input
    flat = keys if keys.dim() == 1 else keys.reshape(-1)
    return copy_of(flat) if flat.dtype == torch.int64 else flat.long()
