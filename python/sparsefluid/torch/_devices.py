"""From PyTorch's devices, streams and tensors to ours, and back."""

import contextlib
import threading
from collections.abc import Iterator

import torch

from .. import _native

# A table's locks cover only the queueing of its kernels, which is not enough across streams.
_one_stream_at_a_time = threading.RLock()


def place_of(device: torch.device) -> _native.Place:
    if device.type not in ("cpu", "cuda"):
        raise ValueError(f"a table can be on the CPU or on CUDA, not on {device}")
    return _native.CUDAPlace(device.index) if device.type == "cuda" else _native.CPUPlace()


@contextlib.contextmanager
def on_current_stream(device: torch.device) -> Iterator[None]:
    if device.type != "cuda":
        yield
        return
    stream = torch.cuda.current_stream(device).cuda_stream
    with _one_stream_at_a_time, contextlib.closing(_native.StreamGuard(place_of(device), stream)):
        yield


def borrowed(tensor: torch.Tensor) -> _native.Tensor:
    return _native.Tensor.borrow(torch.utils.dlpack.to_dlpack(tensor.detach().contiguous()))


def as_torch(tensor: _native.Tensor) -> torch.Tensor:
    return torch.utils.dlpack.from_dlpack(tensor.dlpack().__dlpack__())
