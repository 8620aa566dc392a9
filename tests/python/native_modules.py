"""The native calls behind PyTorch's modules, on arrays of our own, which emulated CUDA can hold."""

import contextlib
import ctypes
import json
import sys
from pathlib import Path

import numpy as np

from sparsefluid import _native

UNPOOLED, SUM, MEAN = range(3)


class Array:
    """What those calls ask of a `torch.Tensor`."""

    requires_grad = False

    def __init__(self, tensor):
        self.tensor, self.capsule = tensor, tensor.dlpack().__dlpack__()

    @staticmethod
    def on(place, values):
        return Array(_native.Tensor.borrow(np.ascontiguousarray(values)).copy_to(place))

    def is_neg(self):
        return False

    def clone(self):
        return self

    def numpy(self):
        return self.tensor.numpy()


@contextlib.contextmanager
def in_place_of_torch():
    _native.use_torch(Array, lambda x: x.capsule, lambda x: Array(_native.Tensor.borrow(x)))
    try:
        yield
    finally:
        if devices := sys.modules.get("sparsefluid.torch._devices"):
            devices.introduce_torch()


def emulated_counts():
    """The launches, copies and waits so far, or None if the GPU is not the emulation."""
    maps = Path("/proc/self/maps").read_text().split()
    library = ctypes.CDLL(next(word for word in maps if word.endswith("/libsparsefluid.so")))
    with contextlib.suppress(ValueError):
        return np.array((ctypes.c_int64 * 3).in_dll(library, "_ZN11sparsefluid8emulated6countsE"))
    return None


class Table:
    def __init__(self, place, width, pooling=SUM, padding=None, **spec):
        zeros = (
            "keys height time refused evicted erased generation generation_start generation_uses"
        )
        head = dict.fromkeys([*zeros.split(), "ttl_steps", "max_keys", "memory_limit"], 0) | {
            "states": {},
            "spill_dir": "",
        }
        head |= {"width": width, "dtype": "float32", "stored_as": "", "min": -1, "max": 1}
        head |= {"seed": width, "min_count": 1, "max_waiting": 8192, "eviction": "lru"} | spec
        self.variable = _native.new_table(place, json.dumps(head))
        self.gradient, self.width, self.dtype = (
            _native.TableGradient(self.variable),
            width,
            head["dtype"],
        )
        self.pooling, self.padding = pooling, padding

    def settings(self, grows=True):
        return self.gradient, True, grows, self.padding, self.pooling, False

    def state(self):
        head, arrays = _native.copy_state(self.variable)
        return head, {name: raw.tobytes() for name, (_, _, raw) in arrays.items()}


class Step:
    """Has all its arrays ready, so that `run` makes only the calls that a collection would."""

    def __init__(self, place, tables, batches, gradients, joined=False):
        self.place, self.tables, self.joined = place, tables, joined
        self.arguments = [tuple(Array.on(place, part) for part in batch) for batch in batches]
        gradients = [np.hstack(gradients)] if joined else gradients
        self.gradients = tuple(Array.on(place, rows) for rows in gradients)
        self.results = [Array.on(place, np.full_like(rows, np.nan)) for rows in gradients]

    def run(self, settings, grows=True):
        held, spare = (
            list(dict.fromkeys(table.gradient for table in self.tables)),
            iter(self.results),
        )
        _native.zero_gradients(held, True)
        with self._on_stream():
            asked = [table.settings(grows) for table in self.tables]
            lookups = _native.ModuleLookups.of(asked, self.arguments, None)
            results = lookups.read(self.joined, lambda *_: next(spare))
        with self._on_stream():
            lookups.add_gradients(self.gradients, self.joined, [True] * len(self.tables), 0)
        with self._on_stream():
            _native.step_tables([(settings, held)], None)
        _native.count_step(held, settings.op)
        return results

    def _on_stream(self):
        return contextlib.closing(_native.StreamGuard(self.place, 0))
