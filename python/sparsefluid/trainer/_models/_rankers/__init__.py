"""The models of labels. Each file here is one, which `--model` knows by the file's name.

To add a model, add a file `_NAME.py` that defines `RANKER`.
"""

import importlib
import pkgutil

from .._ranker import Ranker

DEFAULT_RANKER = "fm"
RANKERS: dict[str, Ranker] = {
    module.name.removeprefix("_"): importlib.import_module(f"{__name__}.{module.name}").RANKER
    for module in pkgutil.iter_modules(__path__)
}


def rankers_with(setting: str) -> list[str]:
    return [name for name, ranker in RANKERS.items() if setting in ranker.settings]
