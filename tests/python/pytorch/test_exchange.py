"""Tensors that cross between PyTorch and us: their flags, their streams and their memory."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sparsefluid as fluid
from sparsefluid import layers

torch = pytest.importorskip("torch")
sft = pytest.importorskip("sparsefluid.torch")

on_a_gpu = pytest.mark.parametrize(
    "device", [pytest.param("cuda", marks=pytest.mark.cuda)], indirect=True
)
SIZE = 1 << 20


def keep_busy():
    """Queues about 50 ms on the current stream, so that what follows is late."""
    torch.cuda._sleep(100_000_000)


def copier(place):
    copy = layers.scale(layers.data("x", [1]), 1.0)
    exe = fluid.Executor(place)
    return lambda x: exe.run(feed={"x": x}, fetch_list=[copy])[0].ravel()


@pytest.mark.parametrize("step", [1, 2])
def test_a_lazy_negation_keeps_its_sign(device, place, step):
    negated = torch._neg_view(torch.arange(1.0, 5, device=device))[::step]
    expected = [-1, -2, -3, -4][::step]
    assert copier(place)(negated).tolist() == expected
    tensor = fluid.LoDTensor()
    tensor.set(negated, place)
    assert np.array(tensor).tolist() == expected
    module = sft.Embedding(1, device=device)
    module.table.assign(np.arange(len(negated)), negated[:, None])
    assert module.table.lookup(np.arange(len(negated))).ravel().tolist() == expected


@on_a_gpu
@pytest.mark.parametrize("step", [1, 2])
def test_a_feed_from_another_stream_is_finished_before_it_is_read(device, place, step):
    copy, x = copier(place), torch.zeros(SIZE, device=device, requires_grad=True)
    assert not copy((x + 0)[::step]).any()  # A kernel's first launch may wait for the device.
    with torch.cuda.stream(torch.cuda.Stream()):
        for value in (1, 2):
            keep_busy()
            assert (copy((x + value)[::step]) == value).all()


@on_a_gpu
def test_set_has_copied_its_source_when_it_returns(device, place):
    tensor, side = fluid.LoDTensor(), torch.cuda.Stream()
    for _ in range(3):  # The first rounds allocate, which waits for the device.
        source = torch.ones(SIZE, device=device)
        keep_busy()
        tensor.set(source, place)
        with torch.cuda.stream(side):
            source.fill_(2)
        assert (np.array(tensor) == 1).all()


@on_a_gpu
def test_record_stream_protects_a_modules_output(device):
    module = sft.Embedding.from_pretrained(torch.tensor([[1.0], [2.0]], device=device))
    ones, side = torch.ones(SIZE, dtype=torch.int64, device=device), torch.cuda.Stream()
    for _ in range(3):
        out = module(ones - 1)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            keep_busy()
            late = out + 0
        out.record_stream(side)
        del out
        later = [module(ones) for _ in range(3)]
        torch.cuda.synchronize()
        assert (late.unique().tolist(), later[0].unique().tolist()) == ([1], [2])


@on_a_gpu
def test_threads_on_streams_of_their_own_see_whole_rows_of_a_growing_table(device):
    module, width, steps = sft.Embedding(256, init_range=0, device=device), 256, 60
    optimizer, hot = sft.SGD(module.parameters(), 1), torch.arange(4096, device=device)
    server = sft.Embedding(width, device=device).eval()
    server.weight = module.weight
    torch.cuda.synchronize()

    def train():
        with torch.cuda.stream(torch.cuda.Stream()):
            for step in range(steps):
                optimizer.zero_grad()
                (-module(torch.cat([hot, hot + 4096 * (step + 1)])).sum()).backward()
                optimizer.step()

    def serve(stream):
        with torch.cuda.stream(stream), torch.no_grad():
            while not training.done():
                assert len(server(hot).unique()) == 1

    with ThreadPoolExecutor(3) as pool:
        training = pool.submit(train)
        list(pool.map(serve, [torch.cuda.Stream(), torch.cuda.default_stream()]))
        training.result()
    assert server(hot).unique().tolist() == [steps]
