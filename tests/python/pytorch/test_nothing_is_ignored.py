"""What cannot work with a table raises, and says what to do. What can, says nothing."""

import copy
import gc
import pickle

import numpy as np
import pytest

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402
from torch.nn.parallel import DistributedDataParallel  # noqa: E402
from torch.optim.swa_utils import AveragedModel  # noqa: E402
from torch.testing import assert_close  # noqa: E402

import sparsefluid as fluid  # noqa: E402
import sparsefluid.torch as sft  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
KEYS = torch.tensor([1, 2])


@pytest.fixture
def model():
    return nn.Sequential(sft.Embedding(2), nn.Linear(2, 1))


def step(model, *optimizers):
    model.zero_grad()
    model(KEYS).sum().backward()
    for optimizer in optimizers:
        optimizer.step()


def dense_optimizer(model):
    return torch.optim.SGD(sft.dense_parameters(model), lr=0.01)


def test_a_table_without_an_optimizer_stops_the_others_step(model):
    optimizer, before = dense_optimizer(model), model[1].weight.clone()
    for _ in range(2):
        with pytest.raises(RuntimeError, match=r"no optimizer steps it.*table_parameters"):
            step(model, optimizer)
    assert model[1].weight.equal(before)
    model[0].requires_grad_(False)
    step(model, optimizer)
    assert not model[1].weight.equal(before)


def test_that_holds_if_no_module_has_both():
    table, layer = sft.Embedding(2), nn.Linear(2, 1)
    optimizer = dense_optimizer(layer)
    layer(table(KEYS)).sum().backward()
    optimizer.step()
    layer(table(KEYS)).sum().backward()
    with pytest.raises(RuntimeError, match="no optimizer steps it"):
        optimizer.step()


def test_a_gradient_that_another_model_has_left_stops_nothing(model):
    step(model)
    other = nn.Sequential(nn.Embedding(3, 1))
    optimizer, before = dense_optimizer(other), other(KEYS).detach()
    for _ in range(3):
        step(other, optimizer)
    assert_close(other(KEYS), before - 0.03)


def test_an_optimizer_that_is_never_stepped_is_found_out(model):
    sft.SGD(sft.table_parameters(model))
    optimizer = dense_optimizer(model)
    for _ in range(99):
        step(model, optimizer)
    with pytest.raises(RuntimeError, match="no optimizer steps it"):
        step(model, optimizer)


def test_a_copied_optimizer_may_step_last(model):
    twin, optimizer = pickle.loads(pickle.dumps((model, sft.SGD(sft.table_parameters(model)))))
    step(twin, dense_optimizer(twin), optimizer)
    assert twin[0].table.stats()["steps"] == 1


def test_a_setting_that_comes_later_is_refused(model):
    optimizer = sft.SGD(sft.table_parameters(model))
    optimizer.param_groups[0]["momentum"] = 0.1
    with pytest.raises(ValueError, match="no momentum"):
        step(model, optimizer)


@pytest.mark.parametrize(
    ("use", "advice"),
    [(AveragedModel, "dense part"), (nn.Module.share_memory, "threads of one process")],
)
def test_copies_that_would_go_stale_are_refused_unless_the_table_is_frozen(model, use, advice):
    with pytest.raises(RuntimeError, match=advice):
        use(model)
    model[0].requires_grad_(False)
    use(model)


def test_an_averaged_model_takes_a_frozen_table(model):
    expected = model(KEYS)
    model[0].requires_grad_(False)
    averaged = AveragedModel(model)
    for _ in range(2):
        averaged.update_parameters(model)
    assert_close(averaged(KEYS), expected)
    with pytest.raises(RuntimeError, match="AveragedModel cannot average"):
        averaged.update_parameters(model.requires_grad_())


def tied_layer(weight, bias):
    layer = nn.Linear(2, 9, bias=bias)
    layer.weight = weight
    return layer


@pytest.mark.parametrize(
    "use",
    [
        lambda w: tied_layer(w, bias=False)(torch.ones(3, 2)),
        lambda w: torch.ones(3, 2) @ w.T,
        lambda w: w.square().sum(),
        lambda w: torch.norm(w),
        lambda w: torch.cat([w, w]),
        lambda w: w.detach().numpy(),
        lambda w: w.data.cpu().tolist(),
        lambda w: w.data.mul_(0.1),
        lambda w: w.data.copy_(torch.ones(2)),
        lambda w: torch._foreach_mul_([w.data], 0.5),
        lambda w: setattr(w, "data", torch.ones(9, 2)),
        lambda w: pickle.dumps(w.data),
        lambda w: w.register_hook(print),
        lambda w: w.register_post_accumulate_grad_hook(print),
    ],
)
def test_using_the_weight_as_rows_is_refused(model, use):
    with pytest.raises(RuntimeError, match=r"does not reach the table|never receive"):
        use(model[0].weight)
    assert model[0].weight.shape == (0, 2)


@pytest.mark.parametrize(
    "use",
    [
        lambda w: tied_layer(w, bias=True)(torch.ones(3, 2)),
        lambda w: w[KEYS],
        lambda w: w.data[0].zero_(),
        lambda w: w.data.copy_(torch.ones(9, 2)),
    ],
)
def test_where_that_fails_the_error_has_the_advice(model, use):
    with pytest.raises((IndexError, RuntimeError), match=r"has no rows.*module\.table\.assign"):
        use(model[0].weight)


def test_what_needs_no_rows_is_silent(model):
    weight, x = model[0].weight, torch.ones(1).double()
    assert (weight.shape, weight.size(1), weight.dim(), weight.numel()) == ((0, 2), 2, 2, 0)
    made = [weight.new_ones(1), weight.data.new(1), x.to(weight), x.type_as(weight)]
    assert {tensor.dtype for tensor in [*made, torch.zeros_like(weight)]} == {torch.float32}
    assert "0 keys" in f"{weight} {model}"
    copy.deepcopy(model).double().requires_grad_(False).load_state_dict(model.state_dict())


def test_a_pretrained_row_that_padding_would_hide_is_refused():
    with pytest.raises(ValueError, match="padding_idx reads as zeros"):
        sft.Embedding.from_pretrained(torch.ones(2, 2), padding_idx=1)


def test_a_collection_runs_its_modules_hooks_and_own_forward():
    class Doubled(sft.Embedding):
        def forward(self, input):
            return 2 * super().forward(input)

    doubled, hooked = (kind.from_pretrained(torch.ones(3, 1)) for kind in (Doubled, sft.Embedding))
    hooked.register_forward_hook(lambda module, arguments, output: 3 * output)
    features = sft.EmbeddingCollection({"doubled": doubled, "hooked": hooked})
    assert [features({name: KEYS})[name].sum() for name in features] == [4, 6]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m(np.arange(3)), r"not numpy\.ndarray; use torch\.as_tensor\(keys\)"),
        (lambda m: m([1, 2]), r"not list; use torch\.as_tensor"),
        (lambda m: sft.EmbeddingBag(2)(np.ones((2, 2), int)), r"as_tensor\(keys\)"),
        (lambda m: sft.EmbeddingBag(2)(KEYS, np.arange(1)), r"as_tensor\(offsets\)"),
        (lambda m: sft.EmbeddingBag(2, mode="sum")(KEYS[None], None, [[1, 1]]), "per_sample"),
        (lambda m: sft.EmbeddingCollection({"a": m[0]})({"a": [1, 2, 3]}), "not list"),
        (lambda m: sft.Embedding.from_pretrained(np.ones((2, 2))), r"as_tensor\(embeddings\)"),
        (lambda m: sft.Embedding(2, dtype="int8"), r"cannot hold 'int8'.*torch\.bfloat16"),
        (lambda m: sft.Embedding(2, dtype=torch.int8), r"cannot hold torch\.int8"),
        (lambda m: sft.Embedding.from_pretrained(KEYS[None]), r"cannot hold torch\.int64"),
        (lambda m: setattr(m[0], "weight", m[1].weight), "no ordinary tensor can replace it"),
        (lambda m: setattr(m[0], "max_norm", 1.0), "not supported"),
        (lambda m: setattr(sft.Embedding(2, max_keys=9), "weight", m[0].weight), "max_keys=9"),
        (lambda m: nn.utils.parametrizations.weight_norm(m[0]), "weight stands for its table"),
    ],
)
@pytest.mark.usefixtures("recwarn")
def test_mistakes_name_the_way_out(model, call, message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        call(model)


@pytest.mark.parametrize("dtype", ["int8", "int32", np.uint8])
def test_a_layers_table_names_the_types_that_it_can_hold(dtype):
    keys = fluid.layers.data("keys", [1], dtype="int64")
    with pytest.raises(fluid.Error, match=r'cannot hold u?int\d+\. .* "float16" or "bfloat16"$'):
        fluid.layers.sparse_embedding(keys, 2, dtype=dtype)


@pytest.mark.parametrize(
    "capture",
    [
        lambda model: torch.jit.trace(model, KEYS),
        torch.jit.script,
        torch.fx.symbolic_trace,
        lambda model: torch.export.export(model, (KEYS,), strict=False),
    ],
)
@pytest.mark.usefixtures("recwarn")
def test_capturing_a_graph_is_refused_with_advice(model, capture):
    with pytest.raises(RuntimeError, match=r"cannot be traced.*the dense part"):
        capture(model)
    assert (len(model[0].table), model(KEYS).shape) == (0, (2, 1))


@pytest.fixture
def _process_group():
    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    yield
    torch.distributed.destroy_process_group()
    gc.collect()


@pytest.mark.usefixtures("_process_group")
def test_one_process_trains_a_table_that_is_unfrozen_under_ddp(model):
    model[0].requires_grad_(False)
    replicated, optimizer = DistributedDataParallel(model), sft.SGD(sft.table_parameters(model))
    step(replicated, dense_optimizer(model), optimizer)
    model.requires_grad_()
    step(replicated, optimizer)
    assert model[0].table.stats()["steps"] == 1


@pytest.mark.usefixtures("_process_group", "recwarn")
@pytest.mark.parametrize("kind", ["fully_shard", "flat", "flat with the original parameters"])
def test_fsdp_is_refused_with_advice(model, kind):
    from torch.distributed import fsdp
    from torch.distributed._composable.fsdp import fully_shard
    from torch.distributed.device_mesh import init_device_mesh

    def shard():
        if kind == "fully_shard":
            return fully_shard(model, mesh=init_device_mesh("cpu", (1,)))
        options = {"device_id": torch.device("cpu"), "use_orig_params": kind != "flat"}
        return fsdp.FullyShardedDataParallel(model, **options)

    with pytest.raises(TypeError, match="FSDP cannot shard it"):
        shard()


@pytest.mark.parametrize("kind", [sft.Embedding, sft.EmbeddingBag])
def test_what_pytorchs_modules_take_and_ours_cannot_is_named(kind):
    for call in (lambda: kind(1000, 16), lambda: kind(num_embeddings=1000, embedding_dim=16)):
        with pytest.raises(TypeError, match="takes no num_embeddings"):
            call()
    with pytest.raises(TypeError, match=r"layout=torch\.jagged"):
        kind(2)(torch.nested.nested_tensor([KEYS[None], KEYS[None]], layout=torch.jagged))
    with pytest.raises(RuntimeError, match="Look the keys up first"):
        torch.func.vmap(kind(2))(KEYS.view(2, 1, 1))


def test_changing_a_gradient_that_a_later_pass_has_outdated_is_refused():
    module = sft.Embedding(1)
    module(KEYS).sum().backward()
    held = module.weight.grad.mul_(2)
    module(KEYS).sum().backward()
    module.weight.grad.mul_(2)
    (optimizer := sft.SGD(module.parameters())).step()
    held.mul_(2)
    with pytest.raises(RuntimeError, match="again after each pass"):
        optimizer.step()


def test_a_table_may_be_converted_between_the_lookup_and_the_backward_pass():
    module = sft.EmbeddingBag(1, mode="sum", init_range=0)
    out = module(KEYS[None], per_sample_weights=torch.tensor([[2.0, 3.0]]))
    module.double()
    out.sum().backward()
    sft.SGD(module.parameters(), lr=1).step()
    assert module.table.lookup(KEYS).tolist() == [[-2], [-3]]
