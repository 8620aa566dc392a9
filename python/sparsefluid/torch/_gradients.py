"""A table's gradient, from the backward passes until it is cleared."""

import math
import threading

import torch

from .. import _native
from . import _programs
from ._batches import Batch, Gradient
from ._devices import as_torch, borrowed, on_current_stream

_PASSES_BETWEEN_MERGES = 16


class AccumulatedGradient:
    """The lookups' gradients as they came, or merged into a row for each distinct key.

    A step takes either form. They are merged if someone reads the gradient, and after many passes.
    Threads may add to it at once. Its lock comes before that of `on_current_stream`.

    As in a sparse tensor, zeroing the merged rows in place leaves no key with a gradient, while
    Adam does move a key whose gradient came out as zero. To tell the two apart, a merged gradient
    never starts with +0.0, but with -0.0: scaling keeps that sign, and zeroing does not.
    """

    def __init__(self, runner: _programs.Runner) -> None:
        self._runner, self._lock = runner, threading.RLock()
        self.clear()

    def clear(self) -> None:
        with self._lock:
            self.parts: list[Gradient] = []
            self.passes = 0  # Since it was cleared.
            self.has_partial_norm = False  # Whether the user has taken that of a shard's alone.
            self.diverged_on_some_rank = False  # Whether a GradScaler found so, of a shard's.
            self._merged: Gradient | None = None  # If set, the only part.
            self._latest_pass = -1
            self._outdated: tuple[torch.Tensor, int] | None = None  # Merged rows and their version.
            self._merged_keys = self._unmerged_keys = self._unmerged_passes = 0

    def add(self, gradient: Gradient, backward_pass: int) -> None:
        with self._lock:
            if self.is_zeroed():
                self.clear()
            if self._merged and not self._merged.rows.is_inference():
                self._outdated = self._merged.rows, self._merged.rows._version
            if backward_pass != self._latest_pass:
                # Waiting for as many keys as are merged keeps the cost linear if most are new.
                if self.spans_many_passes() and self._unmerged_keys >= self._merged_keys:
                    self.merged()
                self._latest_pass = backward_pass
                self.passes += 1
                self._unmerged_passes += 1
            self.parts.append(gradient)
            self._merged = None
            self._unmerged_keys += max(len(gradient.batch.keys), len(gradient.rows), 1)

    def refuse_stale_edits(self) -> None:
        if self._outdated and self._outdated[0]._version != self._outdated[1]:
            raise RuntimeError(
                "a table's weight.grad was read, and then changed after a later backward pass, "
                "whose gradient it does not hold. Read weight.grad again after each pass. To "
                "drop this gradient, call zero_grad()"
            )

    def spans_many_passes(self) -> bool:
        return self._unmerged_passes >= _PASSES_BETWEEN_MERGES

    def is_zeroed(self) -> bool:
        if not (merged := self._merged):
            return False
        first = merged.rows[0, 0].item()
        return first == 0 and math.copysign(1, first) > 0 and not merged.rows.any()

    def was_read_as_diverged(self) -> bool:
        """Returns whether it is merged, as reading leaves it, and has NaN or an infinity."""
        return (merged := self._merged) is not None and not merged.rows.isfinite().all()

    def zero(self) -> None:
        with self._lock:
            if self.parts:
                self._keep(_of_no_keys(self.parts[0]))

    def merged(self) -> Gradient:
        """Requires some parts."""
        with self._lock:
            if self._merged:
                return self._merged
            keys, rows = map(torch.cat, zip(*map(Gradient.by_key, self.parts), strict=True))
            merged = self._summed(keys, rows) if len(keys) else _of_no_keys(self.parts[0])
            first = merged.rows[0, :1]
            first.masked_fill_(first == 0, -0.0)
            self._keep(merged)
            return merged

    def replace_rows(self, rows: torch.Tensor) -> None:
        """They may have another type and device."""
        with self._lock:
            batch = self.merged().batch
            self._keep(
                Gradient(batch._replace(keys=batch.keys.to(rows.device)), rows.resolve_neg())
            )

    def _summed(self, keys: torch.Tensor, rows: torch.Tensor) -> Gradient:
        program = _programs.merge(rows.shape[1], str(rows.dtype).removeprefix("torch."))
        with on_current_stream(rows.device):
            fed = _native.Variable()
            fed.set_rows(borrowed(keys))
            fed.set_values(borrowed(rows))
            [merged] = self._runner.run(program, rows.device, [], {"rows": fed}, ["merged"])
            return Gradient(Batch(as_torch(merged.rows())), as_torch(merged.values()))

    def _keep(self, merged: Gradient) -> None:
        self.parts, self._merged, self._merged_keys = [merged], merged, len(merged.rows)
        self._unmerged_passes = self._unmerged_keys = 0


def _of_no_keys(like: Gradient) -> Gradient:
    """Some norms refuse an empty tensor, so it has a row of padding."""
    return Gradient(
        Batch(like.batch.keys.new_zeros(1), 0), like.rows.new_zeros(1, like.rows.shape[1])
    )
