"""Fluid's OpTest, as a face of the C++ OpTester, which makes the checks."""

import unittest
from collections.abc import Collection, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from .. import _native, core
from .._calls import suggests_keywords

_Names = str | Sequence[str]
_Operand = tuple[str, str, _native.Variable]  # A slot, a name and a value.
_MOST_NUMBERS = 1024


class OpTest(unittest.TestCase):
    """A test of one op. Set `op_type`, `inputs`, `outputs` and any `attrs`, usually in `setUp`.

    A slot's value is an array, an (array, lengths) pair for a LoD, or a `core.SelectedRows`. That
    of a list is a list of (name, value) pairs. There is no dygraph, and no op runs in place, so
    `check_dygraph`, `inplace_atol` and `in_place` have nothing to act on.
    """

    op_type: str
    inputs: Mapping[str, Any] = MappingProxyType({})
    outputs: Mapping[str, Any] = MappingProxyType({})
    attrs: Mapping[str, Any] = MappingProxyType({})

    @suggests_keywords
    def check_output(
        self,
        atol: float = 1e-5,
        no_check_set: Collection[str] | None = None,
        equal_nan: bool = False,
        check_dygraph: bool = True,
        inplace_atol: float | None = None,
    ) -> None:
        """Checks the values, shapes, and LoD or rows of `outputs`, on every place that runs the op.

        Floats may differ by `atol`, plus 1e-5 of their size. The outputs must also fit the shapes
        that the op infers, a second run must give the same bits, and no input may change. As in
        Fluid, a bare array leaves the LoD unchecked; `(array, [])` requires that there is none.
        """
        for place in self._tester().places():
            self.check_output_with_place(place, atol, no_check_set, equal_nan)

    @suggests_keywords
    def check_output_with_place(
        self,
        place: _native.Place,
        atol: float = 0,
        no_check_set: Collection[str] | None = None,
        equal_nan: bool = False,
        check_dygraph: bool = True,
        inplace_atol: float | None = None,
    ) -> None:
        """`check_output` on one place."""
        unchecked = set(no_check_set or ())
        if unchecked.issuperset(self.outputs):
            raise ValueError("there is nothing to check: set self.outputs")
        found, expected = self._tester().run(place), []
        for slot, name, value in _named(self.outputs):
            if slot not in found:  # An output that Fluid's op has, and ours drops.
                continue
            result, wanted = found[slot].pop(0), _variable_of(value)
            if slot in unchecked or name in unchecked:
                wanted = _native.Variable()
                wanted.declare(result.kind)
            elif isinstance(value, np.ndarray) and result.kind == wanted.kind:
                core.LoDTensor(wanted).set_lod(result.offsets())
            expected.append((slot, name, wanted))
        self._tester(expected).check_output([place], atol, equal_nan)

    @suggests_keywords
    def check_grad(
        self,
        inputs_to_check: _Names | set[str],
        output_names: _Names,
        no_grad_set: Collection[str] | None = None,
        numeric_grad_delta: float = 0.005,
        in_place: bool = False,
        max_relative_error: float = 0.005,
        user_defined_grads: Sequence[Any] | None = None,
        check_dygraph: bool = True,
    ) -> None:
        """Checks those inputs' gradients against central differences, on every place.

        Each number of the outputs gets a random upstream gradient, and the other inputs get no
        gradient. `user_defined_grads` replaces the differences: as in Fluid, it has each input's
        gradient of the mean of the outputs' means.
        """
        self._check_grad(
            self._tester().places(),
            _listed(inputs_to_check),
            _listed(output_names),
            no_grad_set,
            numeric_grad_delta,
            max_relative_error,
            user_defined_grads,
        )

    @suggests_keywords
    def check_grad_with_place(
        self,
        place: _native.Place,
        inputs_to_check: _Names | set[str],
        output_names: _Names,
        no_grad_set: Collection[str] | None = None,
        numeric_grad_delta: float = 0.005,
        in_place: bool = False,
        max_relative_error: float = 0.005,
        user_defined_grads: Sequence[Any] | None = None,
        check_dygraph: bool = True,
    ) -> None:
        """`check_grad` on one place."""
        self._check_grad(
            [place],
            _listed(inputs_to_check),
            _listed(output_names),
            no_grad_set,
            numeric_grad_delta,
            max_relative_error,
            user_defined_grads,
        )

    def _check_grad(
        self,
        places: list[_native.Place],
        inputs: list[str],
        outputs: list[str],
        constants: Collection[str] | None,
        step: float,
        tolerance: float,
        expected: Sequence[Any] | None,
    ) -> None:
        if not inputs:
            raise ValueError("there is nothing to check: inputs_to_check is empty")
        if both := set(inputs) & set(constants or ()):
            raise ValueError(f"{min(both)} is in both inputs_to_check and no_grad_set")
        if not (step > 0 and tolerance > 0):
            raise ValueError("numeric_grad_delta and max_relative_error must be positive")
        tester = self._tester()
        if expected is None:
            tester.check_gradient(places, inputs, outputs, step, tolerance, _MOST_NUMBERS)
            return

        results = [
            value.values().numpy()
            for key in outputs
            for slot, name, value in _operands(self.outputs)
            if key in (slot, name)
        ]
        means = [np.full(it.shape, 1 / max(it.size * len(results), 1)) for it in results]
        for place in places:
            found = tester.gradients(place, inputs, outputs, [*map(_native.Tensor.borrow, means)])
            for name, wanted in zip(inputs, expected, strict=True):
                ours, where = found[name].numpy(), f"{self.op_type} on {place}: {name}@GRAD"
                floor = tolerance * np.abs(wanted).mean()
                np.testing.assert_allclose(ours, wanted, tolerance, floor, False, where)

    def _tester(self, outputs: list[_Operand] | None = None) -> _native.OpTester:
        attrs = {
            name: value.tolist() if isinstance(value, np.ndarray | np.generic) else value
            for name, value in (self.attrs or {}).items()
        }
        return _native.OpTester(
            self.op_type, _operands(self.inputs), outputs or _operands(self.outputs), attrs
        )


def _listed(names: _Names | set[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _operands(slots: Mapping[str, Any]) -> list[_Operand]:
    return [(slot, name, _variable_of(value)) for slot, name, value in _named(slots)]


def _named(slots: Mapping[str, Any]) -> Iterator[tuple[str, str, Any]]:
    for slot, given in slots.items():
        is_list = isinstance(given, list) and all(
            isinstance(pair, tuple) and isinstance(pair[0], str) for pair in given
        )
        for name, value in given if is_list else [("", given)]:
            yield slot, name, value


def _variable_of(value: Any) -> _native.Variable:
    if isinstance(value, core.LoDTensor | core.SelectedRows):
        return value._variable
    values, lengths = value if isinstance(value, tuple) else (value, [])
    tensor = core.LoDTensor()
    tensor.set(np.atleast_1d(values), core.CPUPlace())  # Fluid has no tensor of rank 0.
    tensor.set_recursive_sequence_lengths(lengths)
    return tensor._variable
