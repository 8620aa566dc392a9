"""The values that ops take and give, as plain NumPy."""

from dataclasses import dataclass, field, replace

import numpy as np

import sparsefluid as fluid

INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1


@dataclass
class Dense:
    values: np.ndarray
    lod: list = field(default_factory=list)

    def __post_init__(self):
        self.values = np.asarray(self.values)


@dataclass
class Rows:
    ids: np.ndarray
    values: np.ndarray
    height: int = 0

    def __post_init__(self):
        self.ids, self.values = np.asarray(self.ids, np.int64), np.asarray(self.values)

    def added_into(self, dense, row_of=lambda id: id):
        total = dense.astype(np.float64 if dense.dtype.kind == "f" else dense.dtype)
        if len(self.ids):
            np.add.at(total, [row_of(id) for id in self.ids], self.values[: len(self.ids)])
        return total

    def merged(self):
        ids, position = np.unique(self.ids, return_inverse=True)
        zeros = np.zeros((len(ids), *self.values.shape[1:]), self.values.dtype)
        return Rows(ids, Rows(position, self.values).added_into(zeros), self.height)


class Table(Rows):
    """SelectedRows that live in the scope, and whose gradient is by key."""


def as_value(value):
    return value if isinstance(value, Dense | Rows) else Dense(value)


def with_dtype(value, dtype):
    """Plain float64 takes the dtype under test. Anything else was chosen on purpose."""
    is_plain = value.values.dtype == np.float64
    return replace(value, values=value.values.astype(dtype)) if is_plain else value


def store(value, handle, place):
    """Writes to a LoDTensor or a SelectedRows, and returns it."""
    if isinstance(value, Dense):
        handle.set(value.values, place)
        handle.set_lod(value.lod)
    else:
        handle.set_height(value.height)
        handle.set_rows(value.ids)
        handle.get_tensor().set(value.values, place)
    return handle


def as_feed(value, place):
    blank = fluid.LoDTensor() if isinstance(value, Dense) else fluid.core.SelectedRows()
    return store(value, blank, place)


def put(scope, place, **values):
    for name, value in values.items():
        value, variable = as_value(value), scope.var(name)
        handle = variable.get_tensor() if isinstance(value, Dense) else variable.get_selected_rows()
        store(value, handle, place)


def read(handle):
    if isinstance(handle, fluid.LoDTensor):
        return Dense(np.array(handle), handle.lod())
    return Rows(handle.rows(), np.array(handle.get_tensor()), handle.height())


def read_rows(name, scope=None):
    return read((scope or fluid.global_scope()).find_var(name).get_selected_rows())


def read_tensor(name, scope=None):
    return np.array((scope or fluid.global_scope()).find_var(name).get_tensor())


def assert_close(actual, expected, tolerance=0.0):
    expected = as_value(expected)
    assert isinstance(actual, Rows) == isinstance(expected, Rows)
    if isinstance(actual, Rows):
        assert (actual.ids.tolist(), actual.height) == (expected.ids.tolist(), expected.height)
    else:
        assert actual.lod == expected.lod
    assert actual.values.shape == expected.values.shape
    if tolerance == 0 or expected.values.dtype.kind != "f":
        np.testing.assert_array_equal(actual.values, expected.values)
    else:
        np.testing.assert_allclose(actual.values, expected.values, tolerance, tolerance)


def _mix(z):
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def drawn_bits(seed, keys, columns):
    """The random bits of docs/formats.md, [keys, columns], written apart from the C++."""
    step = np.uint64(0x9E3779B97F4A7C15)
    seed, keys = (np.asarray(x, np.int64).reshape(-1, 1).view(np.uint64) for x in (seed, keys))
    return _mix(_mix(_mix(seed + step) ^ keys) + np.arange(1, columns + 1, dtype=np.uint64) * step)


def drawn(seed, keys, columns):
    return (drawn_bits(seed, keys, columns) >> np.uint64(40)) * 2.0**-24


def normal_draws(seed, keys, columns, limit=np.inf):
    """The standard normal draws of docs/formats.md, truncated at `limit`."""
    bits = drawn_bits(seed, keys, columns)
    while True:
        u, v = (((half & np.uint64(2**31 - 1)) + 0.5) / 2**31 for half in (bits >> 32, bits))
        fraction, exponent = np.frexp(u)
        s, x, a, b = (fraction - 1) / (fraction + 1), np.pi * (v - 0.5), 0, 1
        for n in range(17, 0, -2):
            a = 1 / n + s * s * a
        for n in range(13, 1, -2):
            b = 1 - x * x * (1 / (n * (n - 1))) * b
        draws = np.sqrt(-2 * (exponent * 0.6931471805599453 + 2 * s * a)) * (x * b)
        if (abs(draws) <= limit).all():
            return draws
        bits = np.where(abs(draws) <= limit, bits, _mix(bits + np.uint64(1)))


def new_rows(seed, keys, width, low, high):
    return low + drawn(seed, keys, width) * float(np.float32(high - low))
