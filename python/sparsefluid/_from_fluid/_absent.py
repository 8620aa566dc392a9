"""Points to the manual when a script uses a name of Fluid's that is not here."""

import difflib
from collections.abc import Iterable
from types import ModuleType
from typing import Any, NoReturn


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
