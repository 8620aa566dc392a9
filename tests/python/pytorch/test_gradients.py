"""A table's gradient does not depend on how the passes are run, and a step is all or nothing."""

import copy
import gc
import math
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402
from torch.testing import assert_close  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

import sparsefluid as fluid  # noqa: E402
import sparsefluid.torch as sft  # noqa: E402
from sparsefluid.torch import _recomputation  # noqa: E402
from sparsefluid.torch._sharding import _gradients as sharded_gradients  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def ones(device, rows=3, kind=sft.Embedding, **options):
    return kind.from_pretrained(torch.ones(rows, 2, device=device), False, **options)


def first_column(module, keys):
    return module.table.lookup(keys)[:, 0].tolist()


def checkpointed(function, *reentrant):
    """Nested, if there are several."""
    if not reentrant:
        return function
    inner = checkpointed(function, *reentrant[1:])
    return lambda *arguments: checkpoint(inner, *arguments, use_reentrant=reentrant[0])


@pytest.mark.filterwarnings("ignore:None of the inputs")
@pytest.mark.parametrize(
    "reentrant", [[False], [True], [False, False], [True, True], [True, False]], ids=str
)
@pytest.mark.parametrize("mode", [None, "mean", "max"])
@pytest.mark.parametrize("same_batch", [False, True])
def test_checkpointing_changes_nothing_under_min_count(device, reentrant, mode, same_batch):
    def train(*reentrant):
        torch.manual_seed(0)
        options = {"min_count": 3, "device": device}
        module = sft.EmbeddingBag(2, mode=mode, **options) if mode else sft.Embedding(2, **options)
        features = sft.EmbeddingCollection({"a": module, "b": module})
        x = torch.ones(2, device=device, requires_grad=True)

        def block(x, keys):
            found = features({"a": keys, "b": keys[:1]})
            return (found["a"] * x).sin().sum() + (found["b"] * module(keys) * x).sum()

        optimizer = sft.SparseAdam(module.parameters(), 0.1)
        for step in range(2):
            batches = torch.randint(12, (3, 2, 2)).to(device) + 8 * step
            loss = sum(
                checkpointed(block, *reentrant)(x, batches[0 if same_batch else i]) * (i + 1)
                for i in range(3)
            )
            optimizer.zero_grad()
            loss.backward(retain_graph=True)
            loss.backward()
            optimizer.step()
        return x.grad, module.state_dict()

    assert_close(train(*reentrant), train())


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_repeated_lookup_in_eval_mode_does_not_see_later_keys(device, reentrant):
    module, keys = sft.Embedding(2, device=device), torch.tensor([5], device=device)
    x = torch.ones(2, device=device, requires_grad=True)
    out = checkpoint(lambda x: module.eval()(keys) * x, x, use_reentrant=reentrant)
    module.train()(keys)
    out.sum().backward()
    assert (x.grad.tolist(), module.weight.grad.any()) == ([0, 0], False)


def test_a_lookup_that_is_repeated_in_an_unknown_way_is_refused():
    module, x = sft.Embedding(2, min_count=2), torch.ones(2, requires_grad=True)
    x.register_hook(lambda gradient: gradient + module(torch.tensor([5]))[0])
    with pytest.raises(RuntimeError, match="repeated in the backward pass"):
        x.sum().backward()


@pytest.mark.parametrize("finder", [None, "_region_started_in", "_region_repeated_in"])
def test_a_pytorch_whose_regions_cannot_be_found_is_named(monkeypatch, finder):
    module, x = sft.Embedding(2).eval(), torch.ones(2, requires_grad=True)
    monkeypatch.setattr(_recomputation, "_finds_regions", _recomputation._finds_regions.__wrapped__)
    if finder is None:
        assert _recomputation._finds_regions()
        return
    monkeypatch.setattr(_recomputation, finder, lambda frame: None)
    out = checkpoint(lambda x: module(torch.tensor([5])) * x, x, use_reentrant=False)
    with pytest.raises(RuntimeError, match=r"checkpointed code under PyTorch \d"):
        out.sum().backward()


def test_a_pytorch_whose_clipping_cannot_be_recognized_is_named(monkeypatch):
    check = sharded_gradients.require_known_pytorch.__wrapped__
    check()
    monkeypatch.setattr(sharded_gradients, "_is_clipping", lambda: False)
    with pytest.raises(RuntimeError, match=r"sharded gradient under PyTorch \d"):
        check()


@pytest.mark.parametrize("reads_gradient", [False, True])
@pytest.mark.parametrize("padding_idx", [None, -1])
def test_a_key_takes_no_gradient_from_before_its_admission(device, reads_gradient, padding_idx):
    bag = sft.EmbeddingBag(1, min_count=2, init_range=0, padding_idx=padding_idx, device=device)
    odd = -0x61C8864680B583EB  # It stands for missing keys where there is no padding_idx.
    for keys in ([5, odd, odd, 6], [5]):
        bag(torch.tensor([keys], device=device)).sum().backward()
    if reads_gradient:
        assert bag.weight.grad.sum() == 1.5
    sft.SGD(bag.parameters(), 1).step()
    assert first_column(bag, [5, odd, 6]) == [-1, -0.5, 0]


@pytest.mark.parametrize("zeroed_by", ["model", "optimizer", "data"])
@pytest.mark.parametrize("is_clipped", [False, True])
def test_a_zeroed_gradient_moves_no_row(device, zeroed_by, is_clipped):
    key = torch.tensor([1], device=device)
    rows = []
    for kind, adam in ((sft.Embedding, sft.SparseAdam), (nn.Embedding, torch.optim.SparseAdam)):
        module = ones(device, kind=kind, sparse=True)
        optimizer = adam(module.parameters(), 0.1)
        for factor in [1, *[None] * 10, 0, None, 1]:
            if zeroed_by == "data" and kind is sft.Embedding and module.weight.grad is not None:
                module.weight.grad.data.zero_()
            else:
                (optimizer if zeroed_by == "optimizer" else module).zero_grad(set_to_none=False)
            if factor is not None:
                (module(key).sum() * factor).backward()
            if is_clipped and kind is sft.Embedding:
                nn.utils.clip_grad_norm_(module.parameters(), 100)
            optimizer.step()
            rows.append(module(key)[0, 0].item())
    assert rows[10] == pytest.approx(0.9)
    assert rows[:14] == pytest.approx(rows[14:])


def test_only_a_pass_that_would_fill_grad_adds_to_it(device):
    tables = sft.EmbeddingCollection({"a": ones(device), "b": ones(device)})
    x, keys = torch.ones(2, device=device, requires_grad=True), torch.tensor([1], device=device)

    def loss():
        return sum((rows * x).sum() for rows in tables({"a": keys, "b": keys}).values())

    torch.autograd.grad(loss(), x)
    loss().backward(inputs=[x])
    with pytest.raises(RuntimeError, match=r"autograd\.grad cannot return"):
        torch.autograd.grad(loss(), [x, *tables.parameters()], allow_unused=True)
    assert [table.grad for table in tables.parameters()] == [None, None]
    loss().backward(inputs=[tables["b"].weight])
    assert (tables["a"].weight.grad, tables["b"].weight.grad.tolist()) == (None, [[1, 1]])


def test_a_gradient_over_the_same_keys_stays_small(device):
    module, keys = ones(device, 100), torch.arange(100, device=device)
    held = []
    for _ in range(100):
        module(keys).sum().backward()
        held.append(sum(module.weight.gradient.part_sizes))
    sft.SGD(module.parameters(), 1).step()
    assert (max(held), first_column(module, [0, 99])) == (1700, [-99, -99])


def test_a_gradient_over_new_keys_is_merged_seldom(device):
    module, sizes = sft.Embedding(1, init_range=0, device=device), set()
    for key in range(300):
        module(torch.tensor([key], device=device)).sum().backward()
        sizes.add(module.weight.gradient.part_sizes[0])
    sft.SGD(module.parameters(), 1).step()
    assert (sum(sizes) < 2 * 300, first_column(module, range(300))) == (True, [-1] * 300)


def test_threads_may_read_a_gradient_while_others_look_up(device):
    model = sft.EmbeddingCollection({name: sft.Embedding(1, device=device) for name in "ab"})
    features = dict.fromkeys(model, torch.tensor([1], device=device))

    def add_and_read(_):
        model(features, joined=True).sum().backward()
        return model["b"].weight.grad

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(add_and_read, range(200)))
    assert [table.grad.tolist() for table in model.parameters()] == [[[200]], [[200]]]


def test_a_table_that_its_gradient_refers_to_is_collected(device):
    module = sft.Embedding(1, device=device)
    module(torch.tensor([1], device=device)).sum().backward()
    module.weight.grad.parameter = module.weight
    table = weakref.ref(module.weight)
    del module
    gc.collect()
    assert table() is None


def test_a_gradient_may_be_replaced_by_one_of_its_tables_type(device):
    module = sft.Embedding(1, init_range=0, dtype=torch.bfloat16, device=device)
    module(torch.tensor([1], device=device)).sum().backward()
    module.weight.grad = module.weight.grad.to(module.weight.dtype) * 2
    sft.SGD(module.parameters(), 1).step()
    assert module.table.lookup([1]).tolist() == [[-2]]


def test_threads_may_add_to_one_gradient(device):
    module, keys = ones(device, 500), torch.arange(500, device=device)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: module(keys).sum().backward(), range(200)))
    assert module.weight.grad.unique().tolist() == [200]


def test_the_negative_bit_is_honoured(device):
    def train(view):
        torch.manual_seed(0)
        rows = torch.arange(1.0, 7, device=device).view(3, 2)
        keys = torch.tensor([2, 1, 3], device=device)
        bag = sft.EmbeddingBag.from_pretrained(view(rows), False, keys=view(keys), mode="sum")
        bag.load_state_dict(
            {name: v if name == "head" else view(v) for name, v in bag.state_dict().items()}
        )
        out = bag(view(keys), view(torch.tensor([0, 1], device=device)), view(rows[:, 0].clone()))
        out.backward(view(rows[:2]))
        optimizer = sft.SGD(bag.parameters(), 1)
        optimizer.step()
        bag.weight.grad = view(bag.weight.grad)
        optimizer.step()
        return out, bag.state_dict()

    assert_close(train(lambda tensor: torch._neg_view(-tensor)), train(lambda tensor: tensor))


def two_tables(devices):
    tables = nn.ModuleList([ones(device, max_keys=9) for device in devices])
    optimizer = sft.SparseAdam([{"params": table.parameters()} for table in tables], 0.1)

    def loss(factor=1):
        first, last = (t(torch.tensor([1], device=t.weight.device)).sum().cpu() for t in tables)
        return first + last * factor

    return tables, optimizer, loss


@pytest.mark.parametrize("bad", [math.inf, math.nan])
@pytest.mark.parametrize("unscales_first", [False, True])
@pytest.mark.parametrize("set_to_none", [False, True])
def test_the_scaler_skips_all_tables(device, bad, unscales_first, set_to_none):
    def train(factors):
        tables, optimizer, loss = two_tables([device] * 2)
        scaler = torch.amp.GradScaler(device)
        for factor in factors:
            tables.zero_grad(set_to_none)
            scaler.scale(loss(factor).to(device)).backward()
            if unscales_first:
                scaler.unscale_(optimizer)
                nn.utils.clip_grad_norm_(tables.parameters(), 1)
            scaler.step(optimizer)
            scaler.update()
        steps = [table.table.stats()["steps"] for table in tables]
        return [table.table.lookup([1]) for table in tables], steps, scaler.get_scale()

    skipping, plain = train([bad, 1, bad, 2]), train([1, 2])
    assert_close(skipping[0], plain[0], rtol=0, atol=0)
    assert (skipping[1], skipping[2]) == ([2, 2], plain[2] / 4)


@pytest.mark.parametrize("bad", [math.inf, math.nan])
@pytest.mark.parametrize("culprit", ["gradient", "merged gradient", "rate"])
@pytest.mark.parametrize("first_is_on_cpu", [False, True])
def test_a_step_that_is_not_finite_changes_no_table(device, bad, culprit, first_is_on_cpu):
    tables, optimizer, loss = two_tables(["cpu" if first_is_on_cpu else device, device])
    loss().backward()
    optimizer.step()
    optimizer.zero_grad()
    before = copy.deepcopy(tables.state_dict())
    loss(1 if culprit == "rate" else bad).backward()
    if culprit == "merged gradient":
        assert not tables[1].weight.grad.isfinite().any()
    if culprit == "rate":
        optimizer.param_groups[1]["lr"] = bad
    with pytest.raises(fluid.Error, match="is not finite"):
        optimizer.step()
    assert_close(tables.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("first_bag", [[0], [], [7]], ids=["padding", "empty", "not admitted"])
def test_a_gradient_that_reaches_no_row_need_not_be_finite(device, first_bag):
    bag = sft.EmbeddingBag(1, mode="sum", padding_idx=0, min_count=2, init_range=0, device=device)
    keys, offsets = (
        torch.tensor(x, device=device) for x in ([*first_bag, 1, 1], [0, len(first_bag)])
    )
    bag(keys, offsets).backward(torch.tensor([[math.nan], [1]], device=device))
    sft.SGD(bag.parameters(), 1).step()
    assert (first_column(bag, [1]), bag.table.stats()["steps"]) == ([-2], 1)


@pytest.mark.usefixtures("recwarn")  # The compiler has warnings of its own.
def test_a_whole_step_may_be_compiled(device):
    module = ones(device, min_count=2)
    optimizer = sft.SGD(module.parameters(), 1)

    @torch.compile(backend="aot_eager")
    def step(keys):
        optimizer.zero_grad()
        (module(keys) * 2).sum().backward()
        optimizer.step()

    for _ in range(3):
        step(torch.tensor([1], device=device))
    assert first_column(module, [0, 1]) == [1, -5]
