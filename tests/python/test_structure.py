"""What must stay as it is: the public names, and the direction of includes."""

import enum
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import pytest

import sparsefluid as fluid

ROOT = Path(__file__).parents[2]
FOLDERS = [
    *("base", "platform", "kernels", "framework", "io", "distributed"),
    *("operators", "passes", "executor", "pybind"),
]


def includes(path):
    return re.findall(r'#include [<"](.*)[>"]', path.read_text())


def test_a_folder_includes_only_those_above_it():
    assert sorted(path.name for path in (ROOT / "paddle").iterdir() if path.is_dir()) == sorted(
        FOLDERS
    )
    for level, folder in enumerate(FOLDERS):
        allowed = tuple(f"paddle/{name}/" for name in FOLDERS[: level + 1])
        for path in (ROOT / "paddle" / folder).rglob("*.*"):
            ours = [name for name in includes(path) if name.startswith("paddle/")]
            assert [name for name in ours if not name.startswith(allowed)] == [], path


@pytest.mark.parametrize(
    ("library", "home"),
    [
        (r"\.pb\.h|protobuf", "io"),
        ("^mpi", "distributed"),
        ("^nanobind", "pybind"),
        ("^cub/", "kernels"),
    ],
)
def test_a_library_is_included_in_one_folder(library, home):
    paths = [
        path
        for path in (ROOT / "paddle").glob("*/**/*.*")
        if any(re.search(library, name) for name in includes(path))
    ]
    assert {path.relative_to(ROOT).parts[1] for path in paths} == {home}


def test_the_trainer_uses_only_the_public_api():
    for path in (ROOT / "python/sparsefluid/trainer").glob("*.py"):
        assert (
            re.findall(
                r"from \.\.|fluid\.(?:\w+\.)*_(?!_)|sparsefluid import .*\b_", path.read_text()
            )
            == []
        ), path


def signature(call):
    """Without the annotations, which may be reworded."""
    try:
        found = inspect.signature(call)
    except ValueError:
        return ""
    if (
        isinstance(call, type) and str(found) == "(*args, **kwargs)"
    ):  # Python 3.15, for an exception.
        return ""
    parameters = [
        p.replace(annotation=p.empty)
        for p in found.parameters.values()
        if p.name != "self" and not p.name.startswith("_")
    ]
    return str(inspect.Signature(parameters))


def describe(name, value):
    if not callable(value):
        yield name
        return
    yield name if isinstance(value, enum.EnumMeta) else name + signature(value)
    for owner in getattr(value, "__mro__", ()):
        if owner.__module__.startswith("sparsefluid"):
            for member in vars(owner):
                if not member.startswith("_"):
                    yield from describe(f"{name}.{member}", getattr(value, member))


def public_names():
    modules = [
        m.name for m in pkgutil.iter_modules(fluid.__path__) if not m.name.startswith(("_", "lib"))
    ]
    for module in [fluid, *(importlib.import_module(f"sparsefluid.{name}") for name in modules)]:
        for name in module.__all__:
            yield from describe(f"{module.__name__}.{name}", getattr(module, name))


def public_options():
    import typer

    from sparsefluid.trainer._cli import app

    for name, command in typer.main.get_command(app).commands.items():
        for parameter in command.params:
            yield f"sparsefluid {name} {'/'.join(parameter.opts + parameter.secondary_opts)}"


def test_the_public_surface_is_the_one_that_was_promised():
    """Lines may be added to that file. One that changes must still accept every old call."""
    for package in ("duckdb", "torch"):
        pytest.importorskip(package)
    promised = Path(__file__).with_name("public_surface.txt").read_text().splitlines()
    assert sorted({*public_names(), *public_options()}) == promised
