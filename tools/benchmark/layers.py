"""Single layers, forward and backward, beside the fastest of PyTorch's ways to compute each."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch.nn import functional
from torch.nn.utils import rnn

import sparsefluid as fluid
from sparsefluid import layers

from .cells import SETS
from .peers.torch_peer import fused_attention, plain_attention
from .timing import Contender, Result, check_agreement, median_ms, result


@dataclass(frozen=True)
class Layer:
    """Our function and each of PyTorch's take the inputs in order, and return one result."""

    name: str
    width: int
    size: str
    inputs: list[Any]  # Tensors on the host. Those that require a gradient get one.
    ours: Callable[..., fluid.Variable]
    forms: dict[str, Callable[..., Any]]
    lod: list[list[int]] = field(default_factory=list)  # Of our inputs with that many rows.


def beside_torch(device: str) -> Iterator[Result]:
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False  # By default its GRU rounds the factors to 10 bits.
    for family in FAMILIES:
        for layer in family(device):
            yield _compare(layer, device)


def _compare(layer: Layer, device: str) -> Result:
    inputs = [x.detach().to(device).requires_grad_(x.requires_grad) for x in layer.inputs]
    upstream = torch.randn_like(next(iter(layer.forms.values()))(*inputs))
    with fluid.program_guard(fluid.Program(), fluid.Program()), fluid.unique_name.guard():
        contenders = {"ours": _ours(layer, upstream, device)}
    contenders |= {name: _theirs(form, inputs, upstream) for name, form in layer.forms.items()}
    check_agreement(contenders)
    steps = {name: contender.step for name, contender in contenders.items()}
    is_quick = sum(x.numel() for x in inputs) < 1 << 17
    ours, *theirs = median_ms(steps, 8 * SETS if is_quick else 2).values()
    return result(layer.name, layer.width, layer.size, "torch", ours, min(theirs))


def _ours(layer: Layer, upstream: Any, device: str) -> Contender:
    place = fluid.CUDAPlace(0) if device == "cuda" else fluid.CPUPlace()
    feed, inputs = {}, []
    for at, x in enumerate(layer.inputs):
        array = x.detach().numpy()
        lod = layer.lod if layer.lod and sum(layer.lod[-1]) == len(array) else []
        inputs.append(fluid.data(f"x{at}", [-1, *x.shape[1:]], array.dtype, len(lod)))
        inputs[-1].stop_gradient = not x.requires_grad
        feed[f"x{at}"] = fluid.create_lod_tensor(array, lod, place)
    out = layer.ours(*inputs)
    fluid.append_backward(layers.mean(out))
    shaped = upstream.cpu().numpy().reshape(-1, *out.shape[1:])
    feed[f"{out.name}@GRAD"] = fluid.create_lod_tensor(shaped, layer.lod[: out.lod_level], place)
    fetches = [out.name, *(f"{x.name}@GRAD" for x in inputs if not x.stop_gradient)]

    executor, scope, main = fluid.Executor(place), fluid.Scope(), fluid.default_main_program()
    executor.run(fluid.default_startup_program(), scope=scope)
    return Contender(
        lambda _: executor.run(main, feed, fetches, scope=scope, return_numpy=False), list
    )


def _theirs(form: Callable[..., Any], inputs: list[Any], upstream: Any) -> Contender:
    learning = [x for x in inputs if x.requires_grad]

    def step(_: int) -> list[Any]:
        out = form(*inputs)
        return [out.detach(), *torch.autograd.grad(out, learning, upstream)]

    return Contender(step, list)


def _learnt(*shape: int) -> Any:
    return torch.randn(shape).requires_grad_()


def _attention(device: str) -> Iterator[Layer]:
    for batch, length, width, heads in (
        (32, 20, 32, 2),
        (32 if device == "cuda" else 8, 512, 256, 4),
    ):
        for causal in (False, True):
            yield Layer(
                "causal attention" if causal else "attention",
                width,
                f"{batch} x {length}, {heads} heads",
                [_learnt(batch, length, width) for _ in "qkv"],
                partial(layers.attention, heads=heads, causal=causal),
                {
                    form.__name__: partial(_by_head, form, heads, causal)
                    for form in (fused_attention, plain_attention)
                },
            )

    # Padding follows the rows that count, so a causal mask hides it.
    lengths = torch.randint(1, 201, [128])
    rows = torch.nonzero((torch.arange(200) < lengths[:, None]).ravel()).ravel().to(device)

    def padded(form: Callable[..., Any], *qkv: Any) -> Any:
        full = (x.new_zeros(128 * 200, 64).index_copy_(0, rows, x).view(128, 200, 64) for x in qkv)
        return _by_head(form, 2, True, *full).flatten(0, 1).index_select(0, rows)

    yield Layer(
        "ragged attention",
        64,
        "128 x 1-200, 2 heads",
        [_learnt(len(rows), 64) for _ in "qkv"],
        partial(layers.attention, heads=2, causal=True),
        {form.__name__: partial(padded, form) for form in (fused_attention, plain_attention)},
        lod=[lengths.tolist()],
    )


def _by_head(form: Callable[..., Any], heads: int, causal: bool, *qkv: Any) -> Any:
    split = (x.unflatten(2, (heads, -1)).transpose(1, 2) for x in qkv)
    return form(*split, causal).transpose(1, 2).flatten(2)


def _grus(device: str) -> Iterator[Layer]:
    """PyTorch resets the state after its product and Fluid before, so a large bias holds that gate
    open. The two then agree, and neither does less work."""
    for batch, shortest, longest, width in (
        (32, 20, 20, 32),
        (256, 50, 50, 256),
        (128, 1, 100, 128),
    ):
        lengths = torch.randint(shortest, longest + 1, [batch])
        weights = [(torch.randn(3 * width, width) / width**0.5).requires_grad_() for _ in "xh"]
        bias = torch.zeros(3 * width).index_fill_(0, torch.arange(width), 40).requires_grad_()
        yield Layer(
            "gru" if shortest == longest else "ragged gru",
            width,
            f"{batch} x {longest if shortest == longest else f'{shortest}-{longest}'}",
            [_learnt(int(lengths.sum()), width), *weights, bias],
            _our_gru,
            _torch_grus(lengths, device),
            lod=[lengths.tolist()],
        )


def _our_gru(x: fluid.Variable, *parameters: fluid.Variable) -> fluid.Variable:
    """Takes PyTorch's parameters, and so also pays for putting them in Fluid's layout."""
    width = x.shape[1]

    def in_fluids_order(parameter: fluid.Variable) -> list[fluid.Variable]:
        reset, update, candidate = layers.split(layers.reshape(parameter, [3, width, -1]), 3, 0)
        parts = layers.concat([update, reset], 1), candidate
        return [layers.transpose(part, [0, 2, 1]) for part in parts]

    of_input, of_state, biases = map(in_fluids_order, parameters)
    weight = layers.concat([layers.reshape(part, [-1]) for part in of_state])
    slots = {
        "Input": layers.mul(x, layers.reshape(layers.concat(of_input, 2), [width, 3 * width])),
        "Weight": layers.reshape(weight, [width, 3 * width]),
        "Bias": layers.reshape(layers.concat(biases, 2), [1, 3 * width]),
    }
    outputs = {slot: slot for slot in ("Hidden", "BatchGate", "BatchResetHiddenPrev")}
    x.block.append_op("gru", slots, outputs, {"origin_mode": True})
    return x.block.var("Hidden")


def _torch_grus(lengths: Any, device: str) -> dict[str, Callable[..., Any]]:
    """Both start from rows and end with them. Their lists of rows are made once, and not timed."""
    numbers = torch.arange(int(lengths.sum())).split(lengths.tolist())
    by_step = rnn.pack_sequence(numbers, enforce_sorted=False)
    order, back = by_step.data.to(device), by_step.data.argsort().to(device)
    grid = rnn.pad_sequence(numbers, padding_value=-1).to(device)
    cells, places = grid.clamp(min=0).ravel(), grid.ravel().argsort()[-len(order) :]

    def run(sequences: list[Any], parameters: list[Any], *layout: bool) -> Any:
        start = parameters[0].new_zeros(1, len(lengths), parameters[0].shape[1])
        with_biases = [*parameters, torch.zeros_like(parameters[-1])]
        return torch.gru(*sequences, start, with_biases, True, 1, 0.0, True, False, *layout)[0]

    def packed(x: Any, *parameters: Any) -> Any:
        return run([x.index_select(0, order), by_step.batch_sizes], [*parameters]).index_select(
            0, back
        )

    def padded(x: Any, *parameters: Any) -> Any:
        states = run([x.index_select(0, cells).unflatten(0, grid.shape)], [*parameters], False)
        return states.flatten(0, 1).index_select(0, places)

    return {"packed": packed, "padded": padded}


def _losses_of_a_label(device: str) -> Iterator[Layer]:
    for rows in (512, 1 << 20):
        labels = torch.randint(2, [rows, 1]).float()
        yield Layer(
            "log loss",
            1,
            f"{rows} rows",
            [torch.randn(rows, 1).sigmoid().requires_grad_(), labels],
            partial(layers.log_loss, epsilon=0.0),
            {
                "fused": partial(functional.binary_cross_entropy, reduction="none"),
                "plain": lambda p, y: -y * p.log() - (1 - y) * (1 - p).log(),
            },
        )
        yield Layer(
            "sigmoid loss",
            1,
            f"{rows} rows",
            [_learnt(rows, 1), labels],
            layers.sigmoid_cross_entropy_with_logits,
            {"fused": partial(functional.binary_cross_entropy_with_logits, reduction="none")},
        )


def _losses_over_classes(device: str) -> Iterator[Layer]:
    for rows, classes in ((512, 2), (128, 100), (1024, 10_000)):
        size, logits = f"{rows} rows", _learnt(rows, classes)
        labels = torch.randint(classes, [rows, 1])
        yield Layer(
            "softmax", classes, size, [logits], layers.softmax, {"": lambda x: x.softmax(1)}
        )
        yield Layer(
            "softmax loss",
            classes,
            size,
            [logits, labels],
            layers.softmax_with_cross_entropy,
            {"fused": _softmax_loss},
        )
        yield Layer(
            "cross entropy",
            classes,
            size,
            [logits.detach().softmax(1).requires_grad_(), labels],
            layers.cross_entropy,
            {"gathered": lambda chances, labels: -chances.gather(1, labels).log()},
        )


def _softmax_loss(logits: Any, labels: Any) -> Any:
    return functional.cross_entropy(logits, labels.ravel(), reduction="none")


def _tied_losses(device: str) -> Iterator[Layer]:
    for rows, items, width in ((64, 1000, 32), (1024, 50_000, 64)):
        table = (torch.randn(items, width) / 8).requires_grad_()
        yield Layer(
            "tied loss",
            width,
            f"{rows} x {items}",
            [_learnt(rows, width), table, torch.randint(items, [rows, 1])],
            layers.tied_softmax_loss,
            {"plain": lambda queries, table, labels: _softmax_loss(queries @ table.T, labels)},
        )


def _top_k(device: str) -> Iterator[Layer]:
    for rows, width, k in ((128, 100, 5), (1024, 1000, 100), (256, 50_000, 20)):
        yield Layer(
            "topk",
            width,
            f"{k} of {rows} rows",
            [_learnt(rows, width)],
            partial(lambda k, x: layers.topk(x, k)[0], k),
            {"": partial(lambda k, x: x.topk(k)[0], k)},
        )


def _powers(device: str) -> Iterator[Layer]:
    for rows, power in itertools.product((128, 1 << 14), (3.0, 0.5, 1.7)):
        yield Layer(
            "pow",
            64,
            f"{rows} rows to the {power:g}",
            [(torch.rand(rows, 64) + 0.5).requires_grad_()],
            partial(layers.pow, factor=power),
            {"": partial(torch.pow, exponent=power)},
        )


def _norms(device: str) -> Iterator[Layer]:
    for rows, width in ((128, 32), (1 << 14, 100)):
        x, y, size = _learnt(rows, width), _learnt(rows, width), f"{rows} rows"
        yield Layer(
            "layer norm",
            width,
            size,
            [x],
            partial(layers.layer_norm, scale=False, shift=False),
            {"": partial(functional.layer_norm, normalized_shape=[width])},
        )
        yield Layer(
            "batch norm",
            width,
            size,
            [x],
            layers.batch_norm,
            {"": lambda x: functional.batch_norm(x, None, None, training=True)},
        )
        yield Layer(
            "l2 norm",
            width,
            size,
            [x],
            partial(layers.l2_normalize, axis=1),
            {"": functional.normalize},
        )
        yield Layer(
            "cosine", width, size, [x, y], layers.cos_sim, {"": functional.cosine_similarity}
        )


def _chains(device: str) -> Iterator[Layer]:
    """A gate that mixes two inputs, written as its seven elementwise ops."""

    def gated(library: Any, x: Any, y: Any) -> Any:
        gate = library.sigmoid(x * y)
        return gate * library.tanh(x) + (1 - gate) * y

    for rows in (128, 1 << 16):
        inputs = [_learnt(rows, 64), _learnt(rows, 64)]
        yield Layer(
            "gate", 64, f"{rows} rows", inputs, partial(gated, layers), {"": partial(gated, torch)}
        )


FAMILIES = [
    *(_attention, _grus, _losses_of_a_label, _losses_over_classes, _tied_losses),
    *(_top_k, _powers, _norms, _chains),
]
