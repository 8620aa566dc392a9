"""Gives the scorer that suits a model's kind, its form and the device."""

from pathlib import Path

import sparsefluid as fluid
from sparsefluid._runtime._data import (
    Following,
    ModelFollower,
    follower_from,
    holds_compact_model,
)

from .._errors import InputError
from .._models._description import Description
from .._models._saved import SavedModel, description_in
from ._cells import CellScorer
from ._pair_scorer import PairScorer
from ._scorer import FollowingScorer, ProgramScorer, Scorer, place_named


def open_compact(
    folder: Path, device: str, watch: bool = False, verify: bool = False
) -> FollowingScorer:
    place = place_named(device)
    if device != "cpu":
        raise InputError(f"{folder} is a compact model, which is scored on the CPU")
    try:
        return CellScorer(ModelFollower(folder, verify), folder, watch)
    except fluid.Error:  # Asking for the kind first would verify a ranker's deltas twice.
        if not _recommends(folder):
            raise
    return PairScorer(folder, None, place, watch, verify)


def scorer_of(saved: SavedModel, device: str, watch: bool = False) -> Scorer:
    if watch and device != "cpu":
        raise InputError("only a model on the CPU can follow its folder")
    if saved.description.recommends:
        return PairScorer(saved.folder, saved, place_named(device), watch, verify=False)
    if device == "cpu":
        return CellScorer(follower_from(saved.snapshot), saved.folder, watch)
    return ProgramScorer.of(saved, device)


def open_model(
    folder: Path, device: str, watch: bool = False, verify: bool = False
) -> tuple[Description, Scorer]:
    if holds_compact_model(folder := fluid.io.local_path(folder)):
        return (scorer := open_compact(folder, device, watch, verify)).description, scorer
    return SavedModel.read(
        folder, lambda saved: (saved.description, scorer_of(saved, device, watch))
    )


def _recommends(folder: Path) -> bool:
    try:
        version = Following.of_versions(folder, lambda it: it, False, False).value
        return description_in(version, folder).recommends
    except (fluid.Error, InputError):
        return False
