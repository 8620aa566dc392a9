"""The inputs of the ops' cases, as PyTorch tensors. Each is drawn when a case first names it."""

import functools
import math
from functools import cached_property
from typing import Any

import torch

from ..case import Draw


@functools.cache
def _normals() -> Any:
    return torch.randn(1 << 22, generator=torch.Generator().manual_seed(0))


class Inputs:
    """The main input has about `size` numbers. Floats get a gradient.

    A name that starts with "given" gets none, one with "ragged" has the LoD `lengths`, and one with
    "any" is declared with an unknown first size.
    """

    def __init__(self, draw: Draw) -> None:
        self._random, self._mean_length = draw.random, draw.mean_length
        self.size, self.rows, self.width, self.fields = (
            draw.size,
            draw.rows,
            draw.width,
            draw.fields,
        )
        self.samples = max(2, self.rows // self.fields)
        self.channels = max(2, self.width // 4)

    def normal(self, *shape: int) -> Any:
        """A stretch of numbers that are drawn once, which is quicker than drawing more."""
        count = math.prod(shape)
        pool = _normals().repeat(2 + count // len(_normals())) if count >> 21 else _normals()
        start = self._random.integers(1 << 21)
        return pool[start : start + count].clone().view(shape)

    def below(self, end: int, *shape: int) -> Any:
        return torch.from_numpy(self._random.integers(end, size=shape))

    def _matrix(self) -> Any:
        return self.normal(self.rows, self.width)

    def _chances(self, *shape: int) -> Any:
        return self.normal(*shape).sigmoid_()

    def _weights(self, *shape: int) -> Any:
        return self.normal(*shape).div_(math.sqrt(math.prod(shape[1:])) * 2)

    x = cached_property(_matrix)
    y = cached_property(_matrix)
    z = cached_property(_matrix)
    chances = cached_property(lambda d: d._chances(d.rows, d.width))
    positive = cached_property(lambda d: d._matrix().abs_().add_(0.5))
    near_one = cached_property(lambda d: d._matrix().mul_(1e-3).add_(1))
    row = cached_property(lambda d: d.normal(d.width))
    bias = cached_property(lambda d: d.normal(d.width))
    column = cached_property(lambda d: d.normal(d.rows, 1))
    vector = cached_property(lambda d: d.normal(d.size))
    array = cached_property(lambda d: d.vector.numpy())
    one = cached_property(lambda d: d._chances(1))
    cube = cached_property(lambda d: d.normal(d.samples, d.fields, d.width))
    other_cube = cached_property(lambda d: d.normal(d.samples, d.fields, d.width))
    by_sample = cached_property(lambda d: d.normal(d.samples, 1, d.width))
    square = cached_property(lambda d: d._weights(d.width, d.width))
    queries = cached_property(lambda d: d.normal(32, d.width))
    # Without ties, which each library may break in its own way.
    distinct = cached_property(
        lambda d: torch.from_numpy(d._random.permutation(d.rows * d.width)).float().view(d.rows, -1)
    )

    given_chances = cached_property(lambda d: d._chances(d.rows, d.width))
    given_bits = cached_property(lambda d: (d._matrix() > 0).float())
    given_click_chances = cached_property(lambda d: d._chances(d.size, 1))
    given_counts = cached_property(lambda d: d.below(1000, d.size).float().add_(1))
    click_chances = cached_property(lambda d: d._chances(d.size, 1))
    clicks = cached_property(lambda d: d.below(2, d.size, 1))
    given_clicks = cached_property(lambda d: d.clicks.float())
    mask = cached_property(lambda d: d._matrix() > 0)
    other_mask = cached_property(lambda d: d._matrix() > 0)
    integers = cached_property(lambda d: d.below(1 << 20, d.rows, d.width))
    divisors = cached_property(lambda d: d.below(1000, d.rows, d.width).add_(1))
    repeating = cached_property(lambda d: d.below(d.size // 4, d.size))
    classes = cached_property(lambda d: d.below(d.width, d.rows, 1))
    choices = cached_property(lambda d: d.below(2, d.rows, 1))
    columns = cached_property(lambda d: d.below(d.width, d.rows, d.fields))
    ids = cached_property(lambda d: d.below(d.rows, d.rows))
    id_column = cached_property(lambda d: d.ids[:, None])
    half_of_ids = cached_property(
        lambda d: torch.from_numpy(d._random.permutation(d.rows)[::2] + 0)
    )
    half_of_x = cached_property(lambda d: d.normal(len(d.half_of_ids), d.width))
    query_ids = cached_property(lambda d: d.below(d.rows, 32, 1))
    places = cached_property(
        lambda d: torch.stack([d.below(end, d.rows) for end in (d.samples, d.fields)], 1)
    )
    sparse = cached_property(
        lambda d: torch.sparse_coo_tensor(
            d.ids[None], d._matrix(), (d.rows, d.width), check_invariants=False
        )
    )

    @cached_property
    def lengths(self) -> Any:
        """None is 0, and they add up to `rows`."""
        drawn = self.below(2 * self._mean_length - 1, self.rows).add_(1).cumsum(0)
        return torch.cat([drawn[drawn < self.rows], torch.tensor([self.rows])]).diff(
            prepend=torch.tensor([0])
        )

    offsets = cached_property(lambda d: torch.cat([torch.tensor([0]), d.lengths.cumsum(0)]))
    longest = cached_property(lambda d: int(d.lengths.max()))
    # For each row: its sequence, its step in that, and its row when the sequences are padded.
    owners = cached_property(lambda d: torch.repeat_interleave(d.lengths))
    steps = cached_property(lambda d: torch.arange(d.rows) - d.offsets[d.owners])
    cells = cached_property(lambda d: d.owners * d.longest + d.steps)
    halved_lengths = cached_property(lambda d: (d.lengths[:, None] + 1) // 2)
    quartered_lengths = cached_property(lambda d: d.lengths[:, None] // 4)
    ragged = cached_property(_matrix)
    ragged_other = cached_property(_matrix)
    ragged_scores = cached_property(lambda d: d.normal(d.rows, 1))
    ragged_ids = cached_property(lambda d: d.id_column)
    by_sequence = cached_property(lambda d: d.normal(len(d.lengths), d.width))
    padded = cached_property(lambda d: d.normal(len(d.lengths), d.longest, d.width))
    window_weights = cached_property(lambda d: d._weights(d.width, 3 * d.width).T.contiguous())

    # Recurrent layers have a state of `channels` numbers.
    ragged_gru_gates = cached_property(lambda d: d.normal(d.rows, 3 * d.channels))
    ragged_state = cached_property(lambda d: d.normal(d.rows, d.channels))
    lstm_input_weights = cached_property(lambda d: d._weights(d.channels, 4 * d.channels))
    gru_gates = cached_property(lambda d: d.normal(d.rows, 3 * d.channels))
    state = cached_property(lambda d: d.normal(d.rows, d.channels))
    gru_weights = cached_property(lambda d: d._weights(d.channels, 3 * d.channels))
    lstm_weights = cached_property(lambda d: d._weights(d.channels, 4 * d.channels))
    lstm_bias = cached_property(lambda d: d.normal(1, 4 * d.channels))
    any_steps = cached_property(lambda d: d.normal(d.fields, d.samples, d.width))

    @cached_property
    def images(self) -> Any:
        """A larger size has more images, not larger ones."""
        side = min(8 + 2 * self.fields, math.isqrt(self.size // self.channels))
        return self.normal(round(self.size / self.channels / side**2), self.channels, side, side)

    filters = cached_property(lambda d: d._weights(d.channels, d.channels, 3, 3))
    plane_filters = cached_property(lambda d: d._weights(d.channels, 1, 3, 3))
    point_filters = cached_property(lambda d: d._weights(d.channels, d.channels, 1, 1))
    # What a batch norm's parameters start as.
    ones_of_images = cached_property(lambda d: torch.ones(d.channels))
    zeros_of_images = cached_property(lambda d: torch.zeros(d.channels))
    ones_of_x = cached_property(lambda d: torch.ones(d.width))
    zeros_of_x = cached_property(lambda d: torch.zeros(d.width))
