"""`nn.init` and the tensor's own methods decide a table's new rows."""

import copy
import io
import json
import math
import pickle
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402
from torch.testing import assert_close  # noqa: E402

import sparsefluid.torch as sft  # noqa: E402
from sparsefluid import _native  # noqa: E402

from .states import assert_same_state  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
KEYS = [0, -1, 7, 2**63 - 1, -(2**63)]


def head_of(module):
    return json.loads(bytes(module.state_dict()["head"].tolist()))


def rows_of(module, keys):
    return module(torch.tensor(keys, device=module.weight.device)).detach().cpu()


def documented_normal(seed, key, column):
    """The formula in docs/formats.md."""

    def mix(z):
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        return z ^ z >> 31

    gamma = 0x9E3779B97F4A7C15
    bits = mix((mix(mix((seed + gamma) % 2**64) ^ key % 2**64) + (column + 1) * gamma) % 2**64)
    u, v = ((part % 2**31 + 0.5) / 2**31 for part in (bits >> 32, bits))
    fraction, exponent = math.frexp(u)
    s, x = (fraction - 1) / (fraction + 1), math.pi * (v - 0.5)
    a, b = 0, 1
    for n in range(17, 0, -2):
        a = 1 / n + s * s * a
    for n in range(13, 1, -2):
        b = 1 - x * x * (1 / (n * (n - 1))) * b
    value = math.sqrt(-2 * (exponent * 0.6931471805599453 + 2 * s * a)) * (x * b)
    assert value == pytest.approx(math.sqrt(-2 * math.log(u)) * math.sin(x), abs=1e-7)
    return value


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16], ids=str)
def test_normal_rows_have_the_documented_bits_everywhere(device, dtype, set_flag):
    for isa in _native.supported_isas() if device == "cpu" else [""]:
        set_flag("isa", isa)
        module = sft.Embedding(37, device=device, dtype=dtype)
        nn.init.normal_(module.weight, 0.5, 0.3)
        seed = head_of(module)["seed"]
        exact = [[0.5 + 0.3 * documented_normal(seed, k, c) for c in range(37)] for k in KEYS]
        computed_in = torch.float64 if dtype == torch.float64 else torch.float32
        assert rows_of(module, KEYS).equal(torch.tensor(exact, dtype=computed_in).to(dtype))


def test_normal_rows_are_normal(device):
    module = sft.Embedding(100, device=device)
    nn.init.normal_(module.weight)
    rows = rows_of(module, range(2000)).double()
    quantiles = torch.special.ndtr(rows.flatten().sort().values)
    assert (quantiles - torch.linspace(0, 1, 200_000)).abs().max() < 0.004
    assert rows.pow(4).mean() == pytest.approx(3, abs=0.1)
    assert (rows.T.corrcoef() - torch.eye(100)).abs().max() < 0.12


@pytest.mark.parametrize(
    "initialize",
    [
        lambda w: nn.init.normal_(w, std=0.01),
        lambda w: nn.init.normal_(w.data, 2, 0.5),
        lambda w: nn.init.normal_(tensor=w, mean=-1),
        lambda w: w.data.normal_(mean=0.0, std=0.02),
        lambda w: w.detach().normal_(),
        lambda w: torch.no_grad()(w.normal_)(1, 3),
        lambda w: nn.init.uniform_(w),
        lambda w: nn.init.uniform_(w, a=-0.1, b=0.3),
        lambda w: w.data.uniform_(-0.05, 0.05),
        lambda w: w.data.uniform_(to=5),
        lambda w: nn.init.constant_(w, 0.25),
        lambda w: nn.init.zeros_(w),
        lambda w: nn.init.ones_(w.data),
        lambda w: w.data.fill_(value=-2),
        lambda w: w.data.zero_(),
        lambda w: torch.zero_(w.data),
        lambda w: nn.init.uniform_(nn.init.normal_(w), 4, 5),
    ],
)
def test_new_rows_are_distributed_as_pytorchs(device, initialize):
    ours, theirs = sft.Embedding(50, device=device), nn.Embedding(400, 50)
    for module in (ours, theirs):
        initialize(module.weight)
    levels, spread = torch.tensor([0.01, 0.25, 0.5, 0.75, 0.99]), theirs.weight.std().item()
    found = [rows_of(module, range(400)).quantile(levels) for module in (ours, theirs)]
    assert_close(*found, rtol=0, atol=0.12 * spread)


def test_the_seed_at_the_initializer_decides():
    def drawn(seed, by_generator=False):
        module = sft.Embedding(3)
        generator = torch.Generator() if by_generator else torch.default_generator
        generator.manual_seed(seed)
        nn.init.normal_(module.weight, generator=generator if by_generator else None)
        return rows_of(module, KEYS).tolist()

    assert drawn(1) == drawn(1) == drawn(1, by_generator=True) != drawn(2)


@pytest.mark.parametrize("way", ["state_dict", "deepcopy", "pickle", "to"])
def test_a_copy_draws_the_same_rows(device, way):
    module = sft.Embedding(3, device=device, min_count=2)
    nn.init.normal_(module.weight, 1, 0.1)
    twin = pickle.loads(pickle.dumps(module)) if way == "pickle" else copy.deepcopy(module)
    if way == "state_dict":
        torch.save(module.state_dict(), file := io.BytesIO())
        twin = sft.Embedding(3, device=device, min_count=2)
        twin.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    if way == "to":
        twin.to("cpu", torch.float64).to(device, torch.float32)
    rows = rows_of(twin, KEYS * 2)
    assert rows.equal(rows_of(module, KEYS * 2))
    assert (rows - 1).abs().max() < 0.5


def test_only_a_normal_table_needs_format_2():
    module = sft.Embedding(3)
    uniform = module.state_dict()
    nn.init.normal_(module.weight, std=0.5)
    assert (head_of(module)["version"], head_of(module)["normal"]) == (2, [0, 0.5])
    module.load_state_dict(uniform)
    assert (head_of(module)["version"], "normal" in head_of(module)) == (2, False)


def test_a_normal_table_of_format_2_still_loads(device):
    from safetensors.torch import load_file

    module = sft.Embedding(3, device=device)
    state = load_file(Path(__file__).parents[2] / "formats/2/normal_module.safetensors")
    module.load_state_dict(state)
    assert_same_state(module.state_dict(), state)
    module.table.erase(state["keys"])
    assert rows_of(module, state["keys"].tolist()).equal(state["rows"])


@pytest.mark.parametrize(
    "name",
    [
        *("xavier_uniform_", "xavier_normal_", "kaiming_uniform_", "kaiming_normal_"),
        *("trunc_normal_", "orthogonal_", "eye_"),
    ],
)
@pytest.mark.parametrize("on_data", [False, True])
def test_other_initializers_raise_and_change_nothing(name, on_data):
    module = sft.Embedding(3)
    twin = copy.deepcopy(module)
    with torch.device("cpu"), pytest.raises(RuntimeError, match=rf"{name} .*Use nn\.init\.normal_"):
        getattr(nn.init, name)(module.weight.data if on_data else module.weight)
    assert rows_of(module, KEYS).equal(rows_of(twin, KEYS))


def test_a_table_with_keys_is_initialized_only_once_they_are_erased(device):
    module = sft.Embedding.from_pretrained(torch.ones(2, 1, device=device), freeze=False)
    with pytest.raises(RuntimeError, match="has 2 keys already"):
        nn.init.constant_(module.weight, 5)
    assert rows_of(module, [0, 1]).tolist() == [[1], [1]]
    module.table.erase(list(module.table))
    nn.init.constant_(module.weight, 5)
    assert rows_of(module, [0, 1]).tolist() == [[5], [5]]


@pytest.mark.parametrize(
    "zero_padding",
    [
        lambda m: m.weight.data[m.padding_idx].zero_(),
        lambda m: nn.init.zeros_(m.weight[m.padding_idx]),
        lambda m: nn.init.constant_(m.weight[m.padding_idx, :], 0),
        lambda m: m.weight.data.__setitem__(m.padding_idx, 0),
        lambda m: m._fill_padding_idx_with_zero(),
    ],
)
@pytest.mark.parametrize(
    "kinds", [(sft.Embedding, nn.Embedding), (sft.EmbeddingBag, nn.EmbeddingBag)]
)
def test_an_initializer_that_looks_for_pytorchs_modules_finds_ours(kinds, zero_padding):
    def initialize(module):
        if isinstance(module, kinds[1]):
            module.weight.data.normal_(mean=0.0, std=0.02)
            zero_padding(module)

    model = copy.deepcopy(nn.Sequential(kinds[0](50, padding_idx=3))).apply(initialize)
    rows = rows_of(model[0], [[key] for key in range(400)])
    assert (rows.std().item(), rows[3].any()) == (pytest.approx(0.02, rel=0.03), False)


def test_the_padding_row_can_be_read_but_not_set():
    module = sft.Embedding(2, padding_idx=-1)
    module.reset_parameters()
    assert (module.weight[-1] + 1).tolist() == [1, 1]
    for write in (
        lambda w: w[-1].fill_(1),
        lambda w: w[-1].data[:1].add_(1),
        lambda w: w.__setitem__(-1, 2),
    ):
        with pytest.raises(RuntimeError, match="always reads as zeros"):
            write(module.weight.data)


@pytest.mark.parametrize(
    "initialize",
    [
        lambda w: nn.init.normal_(w, std=-1),
        lambda w: nn.init.normal_(w, np.nan),
        lambda w: nn.init.uniform_(w, 1, 0),
        lambda w: nn.init.constant_(w, np.inf),
    ],
)
def test_an_impossible_initializer_is_refused(initialize):
    module = sft.Embedding(3)
    before = head_of(module)
    with pytest.raises(ValueError, match="new rows cannot be drawn with"):
        initialize(module.weight)
    assert head_of(module) == before


def test_a_normal_distribution_whose_tail_overflows_is_refused():
    with pytest.raises(ValueError, match="cannot be drawn"):
        torch.nn.init.normal_(sft.Embedding(2).weight, std=3e38)
