"""The modules in which Fluid defines its names. Programs import them, but they need no files."""

import sys
from types import ModuleType
from typing import Any

from .._graph._program import Variable
from ._absent import explain_absent_names
from ._layer_helper import LayerHelper

_IN_FLUID = (
    *("compiler", "data_feeder", "dataset", "executor", "framework", "input", "layer_helper"),
    *("lod_tensor", "parallel_executor", "param_attr", "reader"),
)
_IN_LAYERS = (
    *("control_flow", "io", "learning_rate_scheduler", "loss", "metric_op", "nn", "ops"),
    *("sequence_lod", "tensor"),
)


class _ParameterType(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Variable) and instance._desc.is_parameter


class Parameter(metaclass=_ParameterType):
    """For `isinstance`, to tell a parameter from other variables."""


def add_module_paths(fluid: ModuleType, layers: ModuleType) -> None:
    """Each new module has all the public names of its parent, and a few that Fluid's have."""
    shared = {"Variable": Variable, "Parameter": Parameter, "LayerHelper": LayerHelper}
    for parent, children in ((fluid, _IN_FLUID), (layers, _IN_LAYERS)):
        names: dict[str, Any] = {name: getattr(parent, name) for name in parent.__all__} | shared
        for child in children:
            if child not in vars(parent):
                module = ModuleType(f"{parent.__name__}.{child}")
                vars(module).update(names, __all__=list(names))
                explain_absent_names(module)
                vars(parent)[child] = sys.modules[module.__name__] = module
    vars(fluid)["fluid"] = fluid  # For `paddle.fluid`, after `import sparsefluid as paddle`.
