"""Our modules and optimizers beside PyTorch's own, from the same rows."""

import pytest

torch = pytest.importorskip("torch")
from torch import nn, optim  # noqa: E402
from torch.testing import assert_close  # noqa: E402

import sparsefluid.torch as sft  # noqa: E402

ROWS, WIDTH = 12, 5
OPTIMIZERS = {
    "SGD": {"lr": 0.3},
    "Adagrad": {"lr": 0.3, "lr_decay": 0.1, "initial_accumulator_value": 0.25},
    "SparseAdam": {"lr": 0.1, "betas": (0.8, 0.9)},
}


class Side:
    """One module and its optimizer, ours or PyTorch's."""

    def __init__(self, is_ours, kind, device, optimizer="Adagrad", **options):
        rows = torch.randn(ROWS, WIDTH, generator=torch.Generator().manual_seed(1)).double()
        if options.get("padding_idx") is not None:
            rows[options["padding_idx"]] = 0
        options = {"sparse": options.get("mode") != "max"} | options
        self.module = getattr(sft if is_ours else nn, kind).from_pretrained(
            rows.to(device), False, **options
        )
        self.optimizer = getattr(sft if is_ours else optim, optimizer)(
            self.module.parameters(), **OPTIMIZERS[optimizer]
        )

    def rows(self):
        if hasattr(self.module, "table"):
            return torch.from_numpy(self.module.table.lookup(range(ROWS)))
        return self.module.weight.detach().cpu()


def both(*arguments, **options):
    return Side(True, *arguments, **options), Side(False, *arguments, **options)


def loss_of(output):
    return (
        output.sin() * torch.arange(output.numel(), device=output.device).view_as(output).cos()
    ).sum()


def train_alike(sides, inputs_of, steps=4):
    for step in range(steps):
        outputs = []
        for side in sides:
            torch.manual_seed(step)
            side.optimizer.zero_grad()
            outputs.append(side.module(*inputs_of()))
            loss_of(outputs[-1]).backward()
            side.optimizer.step()
        assert_close(*outputs)
    assert_close(*(side.rows() for side in sides))


def keys(device, *shape):
    return torch.randint(ROWS, shape).to(device)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("shape", [(9,), (3, 4), (2, 1), (2, 3, 2)], ids=str)
def test_embedding(device, optimizer, shape):
    train_alike(both("Embedding", device, optimizer, padding_idx=3), lambda: [keys(device, *shape)])


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("padding_idx", [None, 3])
@pytest.mark.parametrize("layout", ["starts", "with the end", "matrix"])
def test_embedding_bag(device, optimizer, mode, padding_idx, layout):
    if (mode, optimizer) == ("max", "SparseAdam"):
        pytest.skip("PyTorch has no sparse gradient for max")
    options = {
        "mode": mode,
        "padding_idx": padding_idx,
        "include_last_offset": layout == "with the end",
    }
    offsets = torch.tensor([0, 0, 1, 7, 7, 20] + [20] * (layout == "with the end"), device=device)
    train_alike(
        both("EmbeddingBag", device, optimizer, **options),
        lambda: (
            [keys(device, 4, 3)] if layout == "matrix" else [keys(device, 20).int(), offsets.int()]
        ),
    )


@pytest.mark.parametrize("are_trained", [False, True])
def test_per_sample_weights(device, are_trained):
    weights = []

    def inputs():
        weights.append(torch.randn(8, dtype=torch.double).to(device).requires_grad_(are_trained))
        return keys(device, 8), torch.tensor([0, 3, 3], device=device), weights[-1]

    train_alike(both("EmbeddingBag", device, mode="sum", padding_idx=0), inputs)
    assert_close(weights[-2].grad, weights[-1].grad)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_no_keys_at_all(device, mode):
    ours = Side(True, "EmbeddingBag", device, mode=mode)
    before, none = ours.rows(), keys(device, 0)
    for offsets in (none, torch.zeros(2, dtype=torch.long, device=device)):
        output = ours.module(none, offsets)
        assert_close(output, output.new_zeros(len(offsets), WIDTH))
        output.sum().backward()
    assert nn.utils.clip_grad_norm_(ours.module.parameters(), 1, "inf") == 0
    ours.optimizer.step()
    assert_close(ours.rows(), before)


@pytest.mark.parametrize("set_to_none", [True, False])
@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_twice_in_a_pass_over_several_passes_clipped_and_scheduled(device, set_to_none, mode):
    results = []
    for side in both("EmbeddingBag", device, mode=mode, padding_idx=3, sparse=False):
        torch.manual_seed(0)
        model = nn.ModuleList([side.module, nn.Linear(WIDTH, 1).to(device, torch.double)])
        optimizers = [side.optimizer, optim.Adam(model[1].parameters())]
        schedule = optim.lr_scheduler.StepLR(side.optimizer, 1, 0.5)
        buffer, norms = keys(device, 2, 3), []
        for _ in range(3):
            model.zero_grad(set_to_none)
            for _ in range(2):
                buffer.data.copy_(keys(device, 2, 3))
                loss_of(model[1](side.module(buffer) * side.module(buffer.flip(0) // 2))).backward()
            norms.append(nn.utils.clip_grad_norm_(model.parameters(), 0.05))
            for optimizer in optimizers:
                optimizer.step()
            schedule.step()
        assert min(norms) > 0.05
        results.append([side.rows(), model[1].weight, norms])
    assert_close(*results)


def test_rows_that_were_zeroed_in_place_do_not_go_on_moving(device):
    sides = both("Embedding", device, "SparseAdam")
    for side in sides:
        for key in range(3):
            side.module.zero_grad(set_to_none=False)
            loss_of(side.module(torch.tensor([key], device=device))).backward()
            side.optimizer.step()
    assert_close(*(side.rows() for side in sides))


def test_reading_a_gradient_of_zero_does_not_skip_its_step(device):
    sides = both("Embedding", device, "SparseAdam")
    for side in sides:
        for factor in (1, 0, 1):
            side.optimizer.zero_grad()
            (side.module(torch.tensor([1], device=device)).sum() * factor).backward()
            assert side.module.weight.grad.sum() == factor * WIDTH
            side.optimizer.step()
    assert_close(*(side.rows() for side in sides))


def test_a_step_that_the_scaler_skips_changes_nothing(device):
    sides = both("Embedding", device, sparse=False)
    for side in sides:
        scaler, seen = torch.amp.GradScaler(device), []
        for step, factor in enumerate([1, float("inf"), 1]):
            side.optimizer.zero_grad()
            scaler.scale(
                loss_of(side.module(torch.arange(step, 6, device=device))) * factor
            ).backward()
            scaler.step(side.optimizer)
            scaler.update()
            seen.append(side.rows().clone())
        assert (seen[0].equal(seen[1]), seen[1].equal(seen[2])) == (True, False)
    assert_close(*(side.rows() for side in sides))


def test_a_collection_gives_what_its_modules_do(device):
    def train(is_collected):
        torch.manual_seed(0)
        items = sft.Embedding(3, device=device)
        modules = {"item": items, "last": items, "tags": sft.EmbeddingBag(2, device=device)}
        model = sft.EmbeddingCollection(modules)
        optimizer = sft.SparseAdam(model.parameters(), 0.1)
        for _ in range(3):
            bags = keys(device, 5), torch.tensor([0, 2], device=device)
            fed = {"item": (keys(device, 2),), "last": (keys(device, 2, 2),), "tags": bags}
            found = model(fed) if is_collected else {n: modules[n](*fed[n]) for n in fed}
            optimizer.zero_grad()
            (loss_of(found["item"]) + loss_of(found["tags"])).backward()
            optimizer.step()
        return found

    assert_close(train(True), train(False))


def test_a_compiled_model_trains_alike(device):
    sides = both("EmbeddingBag", device)
    compiled = torch.compile(nn.Sequential(sides[0].module, nn.Tanh()), backend="aot_eager")
    for side, model in zip(
        sides, [compiled, nn.Sequential(sides[1].module, nn.Tanh())], strict=True
    ):
        torch.manual_seed(0)
        for _ in range(2):
            side.optimizer.zero_grad()
            loss_of(model(keys(device, 3, 2))).backward()
            side.optimizer.step()
    assert_close(*(side.rows() for side in sides))


def test_work_follows_the_current_stream(device):
    if device != "cuda":
        pytest.skip("only CUDA has streams")

    def late_keys():
        drawn, late = keys(device, 50, 4), torch.zeros(50, 4, dtype=torch.long, device=device)
        torch.cuda._sleep(50_000_000)
        return [late.add_(drawn)]

    with torch.cuda.stream(torch.cuda.Stream()):
        train_alike(both("Embedding", device), late_keys)
