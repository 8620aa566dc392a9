"""Gives the scorer that suits a model's folder and the device."""

from pathlib import Path

import sparsefluid as fluid
from sparsefluid._runtime._data import ModelFollower, follower_from, holds_compact_model

from .._errors import InputError
from .._models._description import Description
from .._models._saved import SavedModel
from ._scorer import ProgramScorer, Scorer, place_named
from ._served import SERVED_FILES, ServedScorer


def open_compact(
    folder: Path, device: str, watch: bool = False, verify: bool = False
) -> ServedScorer:
    place = place_named(device)
    if device != "cpu":
        raise InputError(f"{folder} is a compact model, which is scored on the CPU")
    return ServedScorer(ModelFollower(folder, verify, SERVED_FILES), folder, place, watch)


def scorer_of(saved: SavedModel, device: str, watch: bool = False) -> Scorer:
    if watch and device != "cpu":
        raise InputError("only a model on the CPU can follow its folder")
    if device != "cpu" and not saved.description.recommends:
        return ProgramScorer.of(saved, device)
    follower = follower_from(saved.snapshot, SERVED_FILES)
    return ServedScorer(follower, saved.folder, place_named(device), watch, saved.description)


def open_model(
    folder: Path, device: str, watch: bool = False, verify: bool = False
) -> tuple[Description, Scorer]:
    if holds_compact_model(folder := fluid.io.local_path(folder)):
        return (scorer := open_compact(folder, device, watch, verify)).description, scorer
    return SavedModel.read(
        folder, lambda saved: (saved.description, scorer_of(saved, device, watch))
    )
