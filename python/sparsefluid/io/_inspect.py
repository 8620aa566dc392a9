"""Describes and verifies what is saved, without loading it."""

from collections import Counter
from pathlib import Path

from .. import _native
from .._calls import suggests_keywords
from .._native import Error
from ._arguments import PathLike, folder_of
from ._checkpoint import MANIFEST, Checkpoint, Damaged, Json
from ._checkpoint_folder import CheckpointFolder, number_of, verify
from ._fluid_files import model_files


@suggests_keywords
def inspect(path: PathLike) -> Json:
    """Describes a folder of checkpoints, one of them, or a saved model, and checks its files.

    The result's "problems" lists what is wrong, and its "kind" is "checkpoints" or "model".
    docs/saving.md has the other fields.
    """
    path = folder_of(path).resolve()
    path = path.parent if path.name == MANIFEST else path
    if not path.exists():
        raise Error(f"{path} does not exist")
    if (number := number_of(path)) is not None:
        return _checkpoints(CheckpointFolder(path.parent), [number])
    if path.is_file():
        return _model(path)
    if numbers := CheckpointFolder(path).numbers():
        return _checkpoints(CheckpointFolder(path), numbers)
    programs = [*path.glob("__model__")] or sorted(path.glob("*.pdmodel"))
    if len(programs) != 1:
        raise Error(
            f"{path} holds neither checkpoints nor one saved model; name the program's file itself"
        )
    return _model(programs[0])


def _checkpoints(folder: CheckpointFolder, numbers: list[int]) -> Json:
    described, problems = [], []
    with folder.locked(to_write=False):
        for number in numbers:
            try:
                described.append(_describe(Checkpoint.read(folder.path_of(number)), number))
                chain = folder.chain(number)
                verify(chain, chain[-1].variables)
            except Damaged as damage:
                problems.append(f"checkpoint {number}: {damage}")
    return {"kind": "checkpoints", "checkpoints": described, "problems": problems}


def _describe(checkpoint: Checkpoint, number: int) -> Json:
    with checkpoint.blaming_manifest():
        return {
            "number": number,
            "adds_to": checkpoint.parent and checkpoint.parent[0],
            "bytes": sum(file["bytes"] for file in checkpoint.files),
            "extra": checkpoint.extra,
            "variables": {name: _summary(saved) for name, saved in checkpoint.variables.items()},
        }


def _summary(saved: Json) -> Json:
    if saved["kind"] != "table":
        return {"kind": saved["kind"], **saved["parts"]["values"]}
    return {
        "kind": "table",
        "dtype": saved["stored_as"] or saved["dtype"],
        "shape": [saved["keys"], saved["width"]],
        "steps": saved["time"] >> _native.use_bits,
        "states": list(saved["states"]),
        "min_count": saved["min_count"] if saved["min_count"] > 1 else None,
        **{policy: saved[policy] or None for policy in ("ttl_steps", "max_keys")},
    }


def _model(path: Path) -> Json:
    model = model_files(path.parent, path, None).read()
    program = model.program
    variables = [var for var in program.vars() if var.persistable]
    problems = model.problems(model_files(path.parent, path, _combined_file(path, model)))
    for name, checksum in model.checksums.items():
        file = _native.path_inside(path.parent, name)
        if file.is_file() and _native.checksum_of_file(file) != checksum:
            problems.append(f"{file} has changed since the model was saved: its checksum differs")
    return {
        "kind": "model",
        "feeds": model.feeds,
        "fetches": model.fetches,
        "ops": dict(Counter(op.type for op in program.ops())),
        "variables": {
            var.name: {
                "kind": "tensor" if var.kind == _native.VarKind.LOD_TENSOR else "table",
                "dtype": var.dtype,
                "shape": var.shape
                if var.kind == _native.VarKind.LOD_TENSOR
                else [-1, *var.shape[1:]],
            }
            for var in variables
        },
        "checksums": len(model.checksums),
        "problems": problems,
    }


def _combined_file(path: Path, model: _native.Model) -> str | None:
    """Our own models name it. Paddle's have it under one of its usual names."""
    program = model.program
    usual = [path.with_suffix(".pdiparams"), path.with_name("__params__"), path.with_name("params")]
    names = [*model.checksums] or [file.name for file in usual if file.is_file()]
    return next((name for name in names if not program.has_var(name)), None)
