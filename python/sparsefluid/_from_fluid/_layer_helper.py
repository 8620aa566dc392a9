"""Fluid's class for writing a layer of one's own."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from .. import unique_name
from .._graph import _parameters
from .._graph._parameters import ParamAttrLike
from .._graph._program import (
    Op,
    Program,
    Variable,
    default_main_program,
    default_startup_program,
    new_output,
)
from .._types import DTypeLike
from ..initializer import Constant, Xavier, _Initializer
from ..layers._building import activate


class LayerHelper:
    """Adds a layer's variables and ops to the default programs. It takes the layer's arguments."""

    def __init__(self, layer_type: str, /, **kwargs: Any) -> None:
        self.layer_type, self.kwargs = layer_type, kwargs
        self.name: str = kwargs.get("name") or unique_name.generate(layer_type)
        self.param_attr: ParamAttrLike = kwargs.get("param_attr")
        self.bias_attr: ParamAttrLike | Literal[False] = kwargs.get("bias_attr")

    @property
    def main_program(self) -> Program:
        return default_main_program()

    @property
    def startup_program(self) -> Program:
        return default_startup_program()

    def input_dtype(self, input_param_name: str = "input") -> DTypeLike:
        given = self.kwargs[input_param_name]
        first: Variable = given[0] if isinstance(given, Sequence) else given
        return first.dtype

    def append_op(
        self,
        type: str,
        inputs: Mapping[str, Any] | None = None,
        outputs: Mapping[str, Any] | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> Op:
        return self.main_program.global_block().append_op(type, inputs, outputs, attrs)

    def append_activation(self, input_var: Variable) -> Variable:
        return activate(input_var, self.kwargs.get("act"), self.name)

    def create_parameter(
        self,
        attr: ParamAttrLike | Literal[False],
        shape: Sequence[int],
        dtype: DTypeLike,
        is_bias: bool = False,
        default_initializer: _Initializer | None = None,
    ) -> Variable | None:
        if attr is False:
            return None
        key, default = (f"{self.name}.b", Constant()) if is_bias else (f"{self.name}.w", Xavier())
        return _parameters.create_parameter(attr, key, shape, dtype, default_initializer or default)

    def create_variable(self, **options: Any) -> Variable:
        """Takes the arguments of `Block.create_var`."""
        return self.main_program.global_block().create_var(**options)

    create_global_variable = create_variable

    def create_variable_for_type_inference(
        self, dtype: DTypeLike, stop_gradient: bool = False
    ) -> Variable:
        name = new_output(self.name)
        return self.create_variable(name=name, dtype=dtype, stop_gradient=stop_gradient)

    def create_or_get_global_variable(self, name: str, **options: Any) -> tuple[Variable, bool]:
        """Also returns whether the variable is new."""
        block = self.main_program.global_block()
        if block.has_var(name):
            return block.var(name), False
        return block.create_var(name, **options), True

    def set_variable_initializer(self, var: Variable, initializer: _Initializer) -> None:
        _parameters.initialize(var, initializer)
