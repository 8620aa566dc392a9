"""Puts a translated program in its file, so that a failure leaves the earlier file as it was."""

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from .. import _native
from .._graph._program import Program
from ..core import Scope
from ..io._fluid_files import variables_read
from ..io._folders import replace_files
from ..io._gathering import write_whole
from ._graph import PRODUCER, Graph
from ._translation import Translation


def write_program(
    path: Path,
    program: Program,
    feeds: list[str],
    targets: list[str],
    scope: _native.Scope,
    overwrite: bool,
) -> None:
    def write(whole: _native.Scope) -> None:
        if path.is_dir():
            raise _native.Error(f"{path} is a folder; name a file, such as {path / 'model.onnx'}")
        graph = Graph()
        translation = Translation(graph, program, Scope(whole))
        inputs = {name: translation.input(name) for name in dict.fromkeys(feeds)}
        for name, value in translation.run(inputs, targets).items():
            translation.output(name, value)
        if path.exists() and not overwrite and not _holds_export_like(path, graph):
            raise _native.Error(
                f"{path} exists, and is no export of this model; pass overwrite=True to replace it"
            )
        with replace_files(path.parent, manifest=False) as draft:
            graph.save(draft / path.name)

    if not targets:
        raise ValueError("target_vars is empty; name the variables that the model should give")
    write_whole(scope, path.parent, variables_read(program, targets), write)


def _holds_export_like(path: Path, graph: Graph) -> bool:
    try:
        earlier = onnx.load_model_from_string(path.read_bytes())
    except DecodeError:
        return False
    ends = list(earlier.graph.input), list(earlier.graph.output)
    return earlier.producer_name == PRODUCER and ends == (graph.inputs, graph.outputs)
