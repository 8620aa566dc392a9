"""Points to the manual when a script uses a name of Fluid's that is not here."""

import difflib
from typing import Any, NoReturn


def explain_absent_names(module: dict[str, Any]) -> None:
    """Takes a module's `globals()`."""

    def explain(name: str) -> NoReturn:
        nearest = difflib.get_close_matches(name, module["__all__"], n=1, cutoff=0.8)
        guess = f"Did you mean {nearest[0]!r}? " if nearest else ""
        raise AttributeError(
            f"{module['__name__']} has no {name!r}. {guess}"
            "docs/from-fluid.md lists what of Fluid is absent, and what to use instead"
        )

    module["__getattr__"] = explain
