"""Runs the programs of `programs/`, in sparsefluid or in Paddle 1.8.5 on Python 3.7.

A program is a public function `(fluid, case)` that calls layers, and returns a list of the
variables to compare. `tools/record_paddle_values.py` keeps Paddle's results in `values/`.
"""

import importlib
import inspect
import zlib
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parent
FAMILIES = sorted(path.stem for path in FOLDER.glob("programs/[!_]*.py"))
STEPS = 3


class Case:
    """Makes a program's inputs and parameters, with the same values in both frameworks."""

    def __init__(self, fluid):
        self._fluid = fluid
        self.rng = np.random.RandomState(0)  # Its numbers are the same in every release of NumPy.
        self.feeds = [{} for _ in range(STEPS)]
        self.keeps_initial_values = False  # Set it if the program's initializers draw nothing.

    def feed(self, values, lengths=None, shape=None):
        """Declares an input. `values` is an array, or a function that returns one for each step.

        Floats become float32. The declared shape has -1 rows, unless `shape` is given.
        """
        name = f"input_{len(self.feeds[0])}"
        for feed in self.feeds:
            array = np.asarray(values() if callable(values) else values)
            array = array.astype("float32") if array.dtype.kind == "f" else array
            feed[name] = array, lengths
        shape = shape or [-1, *array.shape[1:]]
        return self._fluid.data(name, shape, array.dtype.name, len(lengths or []))

    def floats(self, *shape, lengths=None):
        """An input of numbers in [-1, 1)."""
        return self.feed(lambda: self.rng.uniform(-1, 1, shape), lengths)

    def ids(self, count, *shape, lengths=None):
        """An input of integers in [0, count)."""
        return self.feed(lambda: self.rng.randint(0, count, shape), lengths)

    def weights(self, *shape):
        """A parameter. Every trained parameter starts from numbers in [-0.5, 0.5)."""
        return self._fluid.layers.create_parameter(list(shape), "float32")

    def train(self, *outputs):
        """Minimizes a loss on `outputs`, so that their gradients count too, and returns them."""
        layers = self._fluid.layers
        losses = [layers.mean(layers.square(output + 0.3)) for output in outputs]
        self._fluid.optimizer.SGD(0.1).minimize(layers.sums(losses))
        return list(outputs)


def programs_of(family):
    module = importlib.import_module(f"{__package__}.programs.{family}")
    functions = inspect.getmembers(module, inspect.isfunction)
    return {
        name: function
        for name, function in functions
        if function.__module__ == module.__name__ and not name.startswith("_")
    }


def results_of(program, fluid, place):
    """Returns the outputs of the last step, and the parameters after it, as JSON can hold them."""
    main, startup, scope, case = fluid.Program(), fluid.Program(), fluid.Scope(), Case(fluid)
    with fluid.program_guard(main, startup), fluid.unique_name.guard():
        outputs = program(fluid, case)
    executor = fluid.Executor(place)
    executor.run(startup, scope=scope)

    parameters = main.global_block().all_parameters()
    for parameter in parameters:
        if parameter.trainable and not case.keeps_initial_values:
            tensor = scope.find_var(parameter.name).get_tensor()
            rng = np.random.RandomState(zlib.crc32(parameter.name.encode()))
            tensor.set(rng.uniform(-0.5, 0.5, tensor.shape()).astype(np.array(tensor).dtype), place)

    for arrays in case.feeds:
        feed = {
            name: fluid.create_lod_tensor(array, lengths, place) if lengths else array
            for name, (array, lengths) in arrays.items()
        }
        fetched = executor.run(main, feed, outputs, scope=scope, return_numpy=False)
    tensors = {f"output {at}": tensor for at, tensor in enumerate(fetched)}
    tensors.update({p.name: scope.find_var(p.name).get_tensor() for p in parameters})
    return {name: _described(tensor) for name, tensor in tensors.items()}


def _described(tensor):
    array = np.array(tensor)
    values = array.ravel().tolist()
    if array.dtype.kind == "f":
        values = [float(f"{value:.6g}") for value in values]
    kind = {"dtype": array.dtype.name, "shape": list(array.shape), "lod": tensor.lod()}
    return {**kind, "values": values}
