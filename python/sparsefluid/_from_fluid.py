"""What a script for Fluid finds here: the release that it asks for, and help with absent names."""

import difflib
from collections.abc import Iterable
from types import ModuleType
from typing import Any, NoReturn

_RELEASE = "1.8.5"


def require_version(min_version: str, max_version: str | None = None) -> None:
    """Raises unless Fluid 1.8.5, whose API this package follows, is within those releases."""

    def parts(version: str) -> list[int]:
        return [*map(int, version.split(".")), 0, 0, 0][:4]

    if not parts(min_version) <= parts(_RELEASE) <= parts(max_version or _RELEASE):
        wanted = f"{min_version} to {max_version}" if max_version else f"{min_version} or later"
        raise RuntimeError(f"sparsefluid follows Fluid {_RELEASE}, but the script needs {wanted}")


def explain_absent_names(*owners: ModuleType | type[Any]) -> None:
    """Gives each module or class a `__getattr__` whose error says where to look."""
    for owner in owners:
        _explain_in(owner)


def _explain_in(owner: ModuleType | type[Any]) -> None:
    def of_module(name: str) -> NoReturn:
        _raise_absent(owner.__name__, name, owner.__all__)

    def of_instance(self: object, name: str) -> Any:
        if name.startswith("_"):  # NumPy and `copy` probe for such names, which must be quick.
            return object.__getattribute__(self, name)
        _raise_absent(type(self).__name__, name, [n for n in dir(self) if not n.startswith("_")])

    explain = of_module if isinstance(owner, ModuleType) else of_instance
    setattr(owner, "__getattr__", explain)  # noqa: B010


def _raise_absent(owner: str, name: str, present: Iterable[str]) -> NoReturn:
    nearest = difflib.get_close_matches(name, present, n=1, cutoff=0.8)
    guess = f"Did you mean {nearest[0]!r}? " if nearest else ""
    raise AttributeError(
        f"{owner} has no {name!r}. {guess}"
        "docs/from-fluid.md lists what of Fluid is absent, and what to use instead"
    )
