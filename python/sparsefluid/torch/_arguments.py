"""Checks what a module is called with, and names the way out of each mistake."""

import inspect
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor

from ._devices import copy_of

CANNOT_TRACE = (
    "a sparsefluid table cannot be traced, scripted or exported, since a graph cannot hold it. Do "
    "that to the dense part of the model and give it the looked-up rows, or use torch.compile "
    "without fullgraph"
)

# Makes a function a graph break. From PyTorch 2.7 on, a capture that allows none can say why.
outside_graphs = (
    torch.compiler.disable(reason=CANNOT_TRACE)
    if "reason" in inspect.signature(torch.compiler.disable).parameters
    else torch.compiler.disable
)


def require_tensor(value: Any, name: str) -> None:
    if isinstance(value, FakeTensor | FunctionalTensor | torch.fx.Proxy) or torch.jit.is_tracing():
        raise RuntimeError(CANNOT_TRACE)
    if not isinstance(value, torch.Tensor):
        kind = f"{type(value).__module__}.{type(value).__name__}".removeprefix("builtins.")
        raise TypeError(f"{name} must be a torch.Tensor, not {kind}; use torch.as_tensor({name})")


def keys_of(input: torch.Tensor) -> torch.Tensor:
    """A flat copy, since it must last until the step. Unsigned keys are taken bit for bit."""
    require_tensor(input, "keys")
    if input.dtype not in (torch.int32, torch.int64, torch.uint64):
        raise TypeError(
            f"keys must be int64, int32 or uint64, not {input.dtype}; convert whole numbers with "
            "keys.long()"
        )
    keys = input.view(torch.int64) if input.dtype == torch.uint64 else input
    return copy_of(keys.reshape(-1)) if keys.dtype == torch.int64 else keys.long().reshape(-1)
