"""recipe.json, which docs/formats.md defines."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from .._errors import InputError
from .._reading._recipe import NEWEST_KEY_RULE, Recipe, Target
from ._networks import Settings
from ._typed_json import from_json

_FORMAT, _VERSION = "sparsefluid recipe", 2


@dataclass(frozen=True)
class Description:
    recipe: Recipe
    target: Target
    settings: Settings

    @staticmethod
    def parse(content: bytes, path: Path) -> "Description":
        try:
            saved = json.loads(content)
            version = from_json(int, saved["version"], "version")
            key_rule = from_json(int, saved.get("key_rule", 1), "key_rule")
            if version > _VERSION or key_rule > NEWEST_KEY_RULE:
                raise InputError(f"{path} needs a newer sparsefluid")
            recipe = {name: saved[name] for name in ("columns", "has_names", "sep", "version")}
            recipe |= {
                "key_rule": key_rule,
                "layout": saved.get("layout", {"has_header": saved["has_names"]}),
            }
            parts = {"recipe": recipe, "target": saved["target"], "settings": saved["settings"]}
            description = from_json(Description, parts, "recipe")
            description._require_sense(saved["features"])
            return description
        except InputError:
            raise
        except RecursionError:
            raise InputError(f"{path} is damaged: its lists or objects nest too deeply") from None
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is damaged ({type(error).__name__}: {error})") from None

    def as_json(self) -> bytes:
        saved = {
            "format": _FORMAT,
            "version": self.recipe.version,
            "features": [column.namespace for column in self.recipe.features],
            **self.recipe.as_json(),
            "target": asdict(self.target),
            "settings": asdict(self.settings),
        }
        return (json.dumps(saved, indent=1) + "\n").encode()

    def _require_sense(self, features: object) -> None:
        recipe, classes = self.recipe, self.target.classes
        if not features or features != [column.namespace for column in recipe.features]:
            raise ValueError("its features are not those of its columns")
        if len(recipe.with_role("label")) != 1:
            raise ValueError("it must have one label")
        for column in recipe.columns:
            if column.separator == "" or (column.separator is None) == (column.role == "bag"):
                raise ValueError("each bag, and no other column, must have a separator")
            if column.unit <= 0 or (column.has_values and column.role != "bag"):
                raise ValueError("only a bag can have values, and their unit must be above 0")
        if recipe.key_rule < 1:
            raise ValueError("its key_rule is too low")
        if classes is not None and len(classes) != 2:
            raise ValueError("it must have two classes, or null")
        if self.settings.batch_size < 1 or self.settings.seed < 0:
            raise ValueError("its batch_size or seed is too low")
