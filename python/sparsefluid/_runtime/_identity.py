"""Tells whether a compact model's folder holds the model that is about to be published there."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, fields

from .. import _native

PART = "@identity"

Shapes = dict[str, list[int]]


@dataclass(frozen=True)
class Identity:
    """What a version records of its model, beyond the weights. An empty field is not known."""

    name: str | None = None
    module: str = ""  # The class of a PyTorch model.
    feeds: list[str] = field(default_factory=list)
    targets: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)  # A program's inputs that are not its feeds.

    def __post_init__(self) -> None:
        if not isinstance(self.name, str | None):
            raise TypeError(f"name must be text, not {self.name!r}")

    @staticmethod
    def of(version: _native.Version) -> "Identity":
        recorded = json.loads(version.part(PART)) if PART in version.part_names() else {}
        return Identity(
            **{f.name: recorded[f.name] for f in fields(Identity) if f.name in recorded}
        )

    def as_parts(self) -> dict[str, bytes]:
        return {PART: json.dumps(asdict(self)).encode()}


@dataclass(frozen=True)
class Candidate:
    """A model to publish. `dense_shapes` reads the weights' shapes from its `weights_part`."""

    identity: Identity
    weights_part: str
    dense_shapes: Callable[[bytes], Shapes]

    def difference_from(
        self, version: _native.Version, parts: Mapping[str, bytes], widths: Mapping[str, int]
    ) -> str | None:
        """Returns what shows the version to be of another model than these parts and tables."""
        ours, theirs = self.identity, Identity.of(version)
        if theirs.name:  # A name outlasts any change of shape.
            return None if theirs.name == ours.name else f"its name is {theirs.name!r}"
        if self.weights_part not in version.part_names():
            return "one is a program, and the other a PyTorch model"
        for what, old, new in (
            ("class is", theirs.module, ours.module),
            ("feeds are", theirs.feeds, ours.feeds),
            ("targets are", theirs.targets, ours.targets),
        ):
            if old and old != new:
                return f"its {what} {old}, not {new}"
        # A test program has fewer of these than the one that trains, or none.
        if not (set(theirs.labels) <= set(ours.labels) or set(ours.labels) <= set(theirs.labels)):
            return f"it was trained on {theirs.labels}, not {ours.labels}"
        old_shapes = self.dense_shapes(version.part(self.weights_part))
        old_shapes |= {name: [-1, width] for name, (_, _, width) in version.tables().items()}
        new_shapes = self.dense_shapes(parts[self.weights_part])
        new_shapes |= {name: [-1, width] for name, width in widths.items()}
        for name in sorted(old_shapes | new_shapes):
            there, here = old_shapes.get(name, "absent"), new_shapes.get(name, "absent")
            if there != here:
                return f'"{name}" is {there} there, and {here} here'
        return None
