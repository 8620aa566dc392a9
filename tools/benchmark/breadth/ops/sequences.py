"""Ops on ragged tensors. PyTorch is given each row's sequence and step for nothing."""

from typing import Any

import torch
from torch.nn import functional as F

import sparsefluid as fluid
from sparsefluid import layers as L
from sparsefluid._graph._program import call_op

from .programs import Op


def _padded(d: Any, rows: Any, filler: float = 0) -> Any:
    whole = rows.new_full([len(d.lengths) * d.longest, rows.shape[1]], filler)
    return whole.index_copy_(0, d.cells, rows).view(len(d.lengths), d.longest, -1)


def _unpadded(d: Any, padded: Any) -> Any:
    return padded.flatten(0, 1).index_select(0, d.cells)


def _pooled(kind: str, reduction: str) -> Op:
    return Op(
        f"sequence_pool, {kind}",
        lambda d: L.sequence_pool(d.ragged, kind),
        (
            lambda d: torch.segment_reduce(d.ragged, reduction, offsets=d.offsets, unsafe=True),
            lambda d: F.embedding_bag(
                torch.arange(d.rows), d.ragged, d.offsets[:-1], mode=reduction
            ),
        ),
    )


def _joined(d: Any) -> Any:
    first = d.offsets.index_select(0, d.owners) * 2 + d.steps
    whole = torch.empty(2 * d.rows, d.width).index_copy_(0, first, d.ragged)
    return whole.index_copy_(0, first + d.lengths.index_select(0, d.owners), d.ragged_other)


def _sliced(d: Any) -> Any:
    steps = d.steps - d.quartered_lengths[:, 0].index_select(0, d.owners)
    kept = (steps >= 0) & (steps < d.halved_lengths[:, 0].index_select(0, d.owners))
    return d.ragged.index_select(0, kept.nonzero()[:, 0])


def _windows(d: Any, rows: Any, before: int) -> Any:
    """Each row beside its two neighbours, with zeros beyond its sequence."""
    places = torch.arange(d.rows) + 2 * d.owners
    spaced = rows.new_zeros(d.rows + 2 * len(d.lengths), rows.shape[1])
    spaced = spaced.index_copy_(0, places + before, rows)
    return spaced.index_select(0, (places[:, None] + torch.arange(3)).ravel()).view(d.rows, -1)


def _gru_step(gates: Any, state: Any, weights: Any) -> Any:
    """Fluid's, which PyTorch's own GRU is not. `--only layers` has that one."""
    width = state.shape[1]
    of_gates, of_candidate = weights.ravel().split(2 * width * width)
    opened = torch.addmm(gates[:, : 2 * width], state, of_gates.view(width, -1)).sigmoid()
    update, reset = opened.chunk(2, 1)
    candidate = torch.addmm(gates[:, 2 * width :], reset * state, of_candidate.view(width, -1))
    return torch.lerp(state, candidate.tanh(), update)


def _gru(d: Any) -> Any:
    states = [torch.zeros(len(d.lengths), d.channels)]
    for gates in _padded(d, d.ragged_gru_gates).unbind(1):
        states.append(_gru_step(gates, states[-1], d.gru_weights))
    return _unpadded(d, torch.stack(states[1:], 1))


def _our_lstm(d: Any) -> fluid.Variable:
    gates = L.mul(d.ragged_state, d.lstm_input_weights)
    return call_op(
        "lstm", Input=gates, Weight=d.lstm_weights, Bias=d.lstm_bias, use_peepholes=False
    )


def _lstm(d: Any) -> Any:
    def in_torchs_order(parameter: Any) -> Any:
        candidate, admit, forget, emit = parameter.T.chunk(4)
        return torch.cat([admit, forget, candidate, emit])

    *weights, bias = map(in_torchs_order, (d.lstm_input_weights, d.lstm_weights, d.lstm_bias))
    start = [torch.zeros(1, len(d.lengths), d.channels)] * 2
    parameters = [*weights, bias[:, 0], torch.zeros(len(bias))]
    learns, steps = bias.requires_grad, _padded(d, d.ragged_state)
    return _unpadded(d, torch.lstm(steps, start, parameters, True, 1, 0, learns, False, True)[0])


def _our_static_rnn(d: Any) -> fluid.Variable:
    rnn, steps, weights = L.StaticRNN(), d.any_steps, d.square
    start = L.zeros([d.samples, d.width], "float32")
    with rnn.step():
        state = rnn.memory(start)
        following = L.tanh(rnn.step_input(steps) + L.mul(state, weights))
        rnn.update_memory(state, following)
        rnn.step_output(following)
    states: fluid.Variable = rnn()  # type: ignore[assignment]
    return states


def _static_rnn(d: Any) -> Any:
    states = [torch.zeros(d.samples, d.width)]
    for step in d.any_steps.unbind():
        states.append(torch.addmm(step, states[-1], d.square).tanh())
    return torch.stack(states[1:])


_SEQUENCES = [
    _pooled("sum", "sum"),
    _pooled("average", "mean"),
    _pooled("max", "max"),
    Op(
        "sequence_pool, last",
        lambda d: L.sequence_last_step(d.ragged),
        lambda d: d.ragged.index_select(0, d.offsets[1:] - 1),
    ),
    Op(
        "sequence_softmax",
        lambda d: L.sequence_softmax(d.ragged_scores),
        lambda d: _padded(d, d.ragged_scores, -torch.inf)[..., 0].softmax(1).take(d.cells),
    ),
    Op(
        "sequence_expand",
        lambda d: L.sequence_expand(d.by_sequence, d.ragged_ids),
        lambda d: d.by_sequence.index_select(0, d.owners),
    ),
    Op(
        "sequence_expand_as",
        lambda d: L.sequence_expand_as(d.by_sequence, d.ragged_ids),
        lambda d: d.by_sequence.index_select(0, d.owners),
    ),
    Op(
        "sequence_pad",
        lambda d: L.sequence_pad(d.ragged, L.zeros([1], "float32"))[0],
        lambda d: _padded(d, d.ragged),
    ),
    Op(
        "sequence_unpad",
        lambda d: L.sequence_unpad(d.padded, d.lengths),
        lambda d: _unpadded(d, d.padded),
    ),
    Op(
        "sequence_mask",
        lambda d: L.sequence_mask(d.classes, d.width, "float32"),
        lambda d: (torch.arange(d.width) < d.classes).float(),
    ),
    Op(
        "sequence_reverse",
        lambda d: L.sequence_reverse(d.ragged),
        lambda d: d.ragged.index_select(0, (d.offsets[1:] - 1).index_select(0, d.owners) - d.steps),
    ),
    Op("sequence_concat", lambda d: L.sequence_concat([d.ragged, d.ragged_other]), _joined),
    Op(
        "sequence_slice",
        lambda d: L.sequence_slice(d.ragged, d.quartered_lengths, d.halved_lengths),
        _sliced,
    ),
    Op(
        "sequence_reshape",
        lambda d: L.sequence_reshape(d.ragged, 1),
        lambda d: (d.ragged.view(-1, 1), d.offsets * d.width)[0],
    ),
    Op(
        "sequence_enumerate",
        lambda d: L.sequence_enumerate(d.ragged_ids, 3),
        lambda d: _windows(d, d.ragged_ids, 0),
    ),
    Op(
        "sequence_conv",
        lambda d: call_op(
            "sequence_conv", X=d.ragged, Filter=d.window_weights, contextLength=3, contextStart=-1
        ),
        lambda d: _windows(d, d.ragged, 1) @ d.window_weights,
    ),
    Op("lod_reset", lambda d: L.lod_reset(d.x, d.ragged_ids), lambda d: d.x.view_as(d.x)),
]

_RECURRENT = [
    Op("gru", lambda d: call_op("gru", Input=d.ragged_gru_gates, Weight=d.gru_weights), _gru),
    Op(
        "gru_unit",
        lambda d: call_op("gru_unit", Input=d.gru_gates, HiddenPrev=d.state, Weight=d.gru_weights),
        lambda d: _gru_step(d.gru_gates, d.state, d.gru_weights),
    ),
    Op("lstm", _our_lstm, _lstm),
    Op("recurrent", _our_static_rnn, _static_rnn),
]

FAMILIES = {"sequence": _SEQUENCES, "recurrent": _RECURRENT}
