"""The transport alone, since with one rank a model sends no rows through it."""

import torch
import torch.distributed as dist
from torch.utils.dlpack import to_dlpack

from sparsefluid.distributed import _torch_transport

from .model import RANK, SIZE


def test_each_call_follows_the_work_on_the_callers_stream(device):
    transport, stream = _torch_transport.beside(dist.group.WORLD), None
    if device == "cuda" and transport.takes_memory_of(torch.cuda.current_device()):
        stream = torch.cuda.Stream()
    assert (stream is not None) == (device == "cuda" and torch.cuda.device_count() >= SIZE)
    with torch.cuda.stream(stream):
        place, number = ("cuda", stream.cuda_stream) if stream else ("cpu", 0)
        sent = torch.full((SIZE, 1 << 20), RANK + 1.0, device=place)
        received, sizes = torch.zeros_like(sent), [4 << 20] * SIZE

    def lent(tensor):
        return to_dlpack(tensor.view(-1).view(torch.uint8))

    transport.all_to_all(lent(sent), sizes, lent(received), sizes, number)
    transport.all_reduce(lent(received), "float32", number, waits=False)
    transport.finish_started()
    transport.broadcast(lent(sent), SIZE - 1, number)
    with torch.cuda.stream(stream):
        assert received.mean(1).tolist() == [SIZE * (rank + 1) for rank in range(SIZE)]
        assert sent.unique().tolist() == [SIZE]
