"""A job as it was asked for: its options, with their files open and their columns found."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from sparsefluid import distributed

from .._dataset._dataset import RETRIEVAL_ADVICE, Dataset
from .._dataset._splits import After
from .._errors import InputError, warn
from .._models._networks import Tiering
from .._models._saved import RECIPE, SavedModel
from .._reading._columns import Roles, crossed_namespaces, locate, texts_of
from .._reading._files import open_files
from .._reading._frames import from_table, is_table
from .._reading._new_recipes import make_recipe, require_same_roles
from .._reading._recipe import EVERYTHING, NEWEST_KEY_RULE, Side, Target
from .._reading._sources import FileOptions, Source, describe_files, split_names
from .._serving._scorer import place_named
from ._options import Folder, Options

_MOST_NAMES_TO_SHOW = 100
_MOST_CROSSES = 1000


class Request:
    def __init__(self, data: Any, options: Options, title: str = "the table") -> None:
        self.options, self.settings = options, options.settings()
        self.place = place_named(options.device)
        self.out, self.log_dir, self.cache = map(
            _path, (options.out, options.log_dir, options.cache)
        )
        self.publish = _path(options.publish)
        self._require_room_to_publish()
        limit = options.memory_limit
        self.tiering = Tiering(None if limit is None else str(limit), _path(options.spill_dir))
        self.tiering.try_out()
        start = _path(options.init_from)
        self.init_from = SavedModel.read(start, lambda saved: saved) if start else None
        self.earlier = self.init_from.description if self.init_from else None
        self.is_retrieval = self._is_retrieval()
        options.require_suited(self.is_retrieval)
        self.after = None if options.valid_after is None else After(options.valid_after)

        roles, trained_on = self._roles(), self.earlier.recipe if self.earlier else None
        key_rule = trained_on.key_rule if trained_on else NEWEST_KEY_RULE
        how = FileOptions(
            *(options.format, options.sep, options.encoding, options.header, options.quotes),
            *(options.backslash_escapes, split_names(options.names), roles.landmark, roles.bags),
            trained_on,
        )

        def sources_of(given: Any, title: str) -> list[Source]:
            if given is None:
                return []
            return (
                [from_table(given, title, key_rule)] if is_table(given) else open_files(given, how)
            )

        if [str(given) for given in _flat(data, options.valid, options.test)].count("-") > 1:
            raise InputError("standard input, -, can be read only once")
        self.sources = sources_of(() if data is None else data, title)
        first = self.sources[0]
        if not (roles.landmark or trained_on or first.layout.format in ("libsvm", "libffm")):
            raise InputError(f"name the column to predict with --label, or {RETRIEVAL_ADVICE}")
        how = replace(how, expected=first.names)
        self.valid = sources_of(options.valid, "the table to validate on")
        self.test = sources_of(options.test, "the table to test on")
        if first.is_stream:
            self._require_streamable()
        elif options.publish_every:
            raise InputError(
                "--publish-every is for standard input; files are published at the end"
            )

        self.recipe = trained_on or make_recipe(first, roles, key_rule)
        if trained_on:
            require_same_roles(trained_on, roles, first)
        for source in (*self.valid, *self.test):
            locate(self.recipe, source, EVERYTHING)
        if options.cross:
            self.settings["crosses"] = self._crosses(options.cross)

    def origin(self) -> str | None:
        """What tells the model in --init-from from others, both before this run ends and after."""
        if self.init_from is None or self.out is None:
            return None
        is_replaced = self.out.samefile(self.init_from.folder)
        return "--out" if is_replaced else self.init_from.checkpoint_id()

    def targets_for(self, data: Dataset) -> list[Target]:
        is_classification = (
            None if self.options.task is None else self.options.task == "classification"
        )
        if self.earlier is None:
            return [data.target(head, is_classification) for head in range(len(self.recipe.labels))]
        if any(is_classification not in (None, bool(it.classes)) for it in self.earlier.targets):
            raise InputError("--task differs from that of the model in --init-from")
        return self.earlier.targets

    def understood(self, targets: Sequence[Target], data: Dataset) -> Iterator[str]:
        """Lines that say how it was read."""
        for part, sources in {
            "train": self.sources,
            "valid": self.valid,
            "test": self.test,
        }.items():
            if sources:
                yield describe_files(part, sources)
        trained_on = {source.path.resolve() for source in self.sources if source.path}
        for source in (*self.valid, *self.test):
            if source.path and source.path.resolve() in trained_on:
                warn(f"{source.title} is trained on too, so its figures will be too good")
        for role in ("label", "weight", "id", "bag", "number", "split", "ignored"):
            names = [
                repr(column.name)
                + (f" split at {column.separator!r}" if column.separator else "")
                + (f" ({column.side})" if column.side else "")
                for column in self.recipe.with_role(role)
            ]
            if more := names[_MOST_NAMES_TO_SHOW:]:
                names[_MOST_NAMES_TO_SHOW:] = [f"and {len(more):,} more"]
            if names:
                yield f"{role:9}{', '.join(names)}"
        for head, target in enumerate(targets):
            start = "task     " + f"{self.recipe.labels[head].name!r}: " * (len(targets) > 1)
            if target.classes:
                negative, positive = target.classes
                yield f"{start}classification, of {positive:g} against {negative:g}"
            else:
                yield f"{start}regression, of labels such as {data.some_labels(head)}"

    def _is_retrieval(self) -> bool:
        options = self.options
        if self.earlier:
            if options.task and (options.task == "retrieval") != self.earlier.recommends:
                raise InputError("--task differs from that of the model in --init-from")
            return self.earlier.recommends
        if options.task == "retrieval" and None in (options.user, options.item):
            raise InputError("--task retrieval needs --user COLUMN and --item COLUMN")
        return options.task == "retrieval"

    def _crosses(self, given: str | Sequence[str | Sequence[str | int]]) -> list[list[str]]:
        """In an order that the options' does not change."""
        if len(given := [given] if isinstance(given, str) else given) > _MOST_CROSSES:
            raise InputError(f"a model may have up to {_MOST_CROSSES:,} crosses")
        if listed := [it for it in given if isinstance(it, str) and re.search(":.*,.*:", it)]:
            raise InputError(f"repeat --cross for each cross, in place of {listed[0]!r}")
        found = sorted({tuple(crossed_namespaces(self.recipe, cross)) for cross in given})
        earlier = self.earlier.ranking.crosses if self.earlier else []
        # The earlier model may have more, from --model auto.
        return earlier if set(found) <= set(map(tuple, earlier)) else list(map(list, found))

    def _roles(self) -> Roles:
        options, bags = self.options, self.options.bags
        sides: dict[Side, Any] = {
            "user": options.user,
            "item": options.item,
            "user feature": options.user_features,
            "item feature": options.item_features,
        }
        return Roles(
            list(map(str, options.labels)),
            texts_of(options.ids),
            texts_of(options.numeric),
            [f"{at}:{sep}" for at, sep in bags.items()]
            if isinstance(bags, Mapping)
            else texts_of(bags),
            None if options.weight is None else str(options.weight),
            texts_of(options.ignore),
            self.after.column if self.after else None,
            {side: texts_of(columns) for side, columns in sides.items() if columns is not None},
        )

    def _require_room_to_publish(self) -> None:
        if (folder := self.publish) is None:
            return
        if folder.is_file():
            raise InputError(f"{folder} exists, and is not a folder")
        if (folder / RECIPE).exists() or (self.out and self.out.resolve() == folder.resolve()):
            raise InputError("--publish needs a folder of its own, which is no run's --out")
        folder.mkdir(parents=True, exist_ok=True)

    def _require_streamable(self) -> None:
        options = self.options
        for name, is_asked in {
            "--task retrieval": self.is_retrieval,
            "--resume": options.resume,
            "--valid-after": self.after,
            "--epochs above 1": (options.epochs or 1) > 1,
            "--cache": self.cache,
            "a job of several ranks": distributed.size() > 1,
        }.items():
            if is_asked:
                raise InputError(f"{name} needs files, since standard input is read only once")


def _path(folder: Folder | None) -> Path | None:
    return None if folder is None else Path(folder)


def _flat(*data: Any) -> Iterator[Any]:
    """The names of files among them."""
    for given in data:
        if given is not None and not is_table(given):
            yield from given if isinstance(given, list | tuple) else [given]
