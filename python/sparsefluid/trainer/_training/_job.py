"""A training job, from files to a saved model."""

import contextlib
import socket
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from sparsefluid import distributed
from sparsefluid.distributed import on_rank_zero

from .._dataset._dataset import Dataset, choose_edges, read_dataset
from .._dataset._ranks import is_rank_zero
from .._dataset._splits import After, SeededTenth, no_rows
from .._dataset._vocabulary import Vocabulary
from .._errors import InputError, warn
from .._models._description import Description
from .._models._networks import Settings, Tiering
from .._models._saved import IDS, RECIPE, SavedModel
from .._models._settings import complete_settings, describe_settings
from .._reading._columns import Roles, locate, make_recipe, require_same_roles
from .._reading._recipe import Recipe, Target
from .._reading._samples import EVERYTHING, labels_of
from .._reading._sources import Source, describe_files
from .._serving._model import place_named
from . import _signals
from ._display import Display, open_display, say
from ._folder import Workspace
from ._learner import Diverged, Learner, Problem
from ._loop import MOST_EPOCHS, Training
from ._progress import Progress
from ._resuming import resume_point
from ._search import MOST_TRIALS, search

_LEAST_ROWS_TO_HOLD_OUT = 50


@dataclass(frozen=True)
class TrainingRequest:
    sources: Sequence[Source]
    roles: Roles
    valid: Sequence[Source] = ()
    test: Sequence[Source] = ()
    valid_after: After | None = None
    is_classification: bool | None = None
    settings: dict[str, Any] = field(default_factory=dict)  # Those that the user chose.
    epochs: int | None = None
    device: str = "cpu"
    out: Path | None = None
    resume: bool = False
    overwrite: bool = False
    init_from: SavedModel | None = None
    log_dir: Path | None = None
    tiering: Tiering = field(default_factory=Tiering)


def run(job: TrainingRequest) -> dict[str, Any]:
    """Returns what --json prints."""
    place = place_named(job.device)
    earlier = job.init_from.description if job.init_from else None
    recipe = earlier.recipe if earlier else make_recipe(job.sources[0], job.roles)
    require_same_roles(recipe, job.roles)
    for source in (*job.valid, *job.test):
        locate(recipe, source, recipe.with_role(*EVERYTHING))

    with (
        _workspace(job) as workspace,
        open_display(job.log_dir if is_rank_zero() else None) as display,
    ):
        vocabulary = None
        if job.out and is_rank_zero():
            vocabulary = Vocabulary(job.init_from.ids()() if job.init_from else ())
        data, rows = _read(job, recipe, vocabulary, display)
        _require_same_rows(data)
        target = _target(job, earlier, data)
        if not earlier:
            choose_edges(recipe, data.train)
        test = read_dataset(recipe, job.test).train if job.test else None
        for block in test.blocks() if test else ():
            labels_of(block, recipe, target)  # A wrong class should not turn up after training.
        settings = complete_settings(
            job.settings, earlier.settings if earlier else None, data, target
        )
        for line in _understood(job, recipe, target, data):
            say(line)

        problem = Problem(recipe, target, data.weight / data.train.rows, place, job.tiering)
        training = _prepare(job, problem, data, settings, workspace, display)
        learner, progress = training.learner, training.progress
        say(describe_settings(learner.settings))
        with _signals.held_back() as interruption:
            training.run(interruption)
            _require_finite(learner, data, workspace)
            if job.out:
                description = Description(recipe, target, learner.settings)
                _publish(learner, description, vocabulary, workspace)
        if (keys := learner.key_count()) == 0:
            warn("no id has a row, so every score will be the same")
        return {
            "rows": rows,
            "keys": keys,
            "valid": progress.best_metrics,
            "test": learner.measure(test.blocks()).metrics() if test else None,
            "samples_per_second": progress.all_rows / progress.seconds,
            "settings": asdict(learner.settings) | {"epochs": progress.best_epoch},
        }


@contextlib.contextmanager
def _workspace(job: TrainingRequest) -> Iterator[Workspace]:
    if job.out is None and job.resume:
        raise InputError("--resume needs the --out of the run to go on with")
    with contextlib.ExitStack() as stack:

        def make_scratch() -> Path:
            scratch = tempfile.TemporaryDirectory(prefix="sparsefluid-", dir=shared)
            return Path(stack.enter_context(scratch))

        # Hosts do not share their temporary folders, as they do the current one.
        shared = Path.cwd() if len(set(distributed.all_gather(socket.gethostname()))) > 1 else None
        workspace = Workspace(job.out or on_rank_zero(make_scratch), is_lasting=job.out is not None)
        if job.out and is_rank_zero():
            stack.enter_context(workspace.claimed(job.resume, job.overwrite))
        distributed.barrier()
        yield workspace


def _require_same_rows(data: Dataset) -> None:
    read = distributed.all_gather(data.fingerprint())
    if others := [rank for rank, theirs in enumerate(read) if theirs != read[0]]:
        raise InputError(
            f"rank {others[0]} read other rows than rank 0; give every rank the same files and "
            "options, and they will share the rows"
        )


def _read(
    job: TrainingRequest, recipe: Recipe, vocabulary: Vocabulary | None, display: Display
) -> tuple[Dataset, int]:
    """Also counts the rows of the files to train on."""
    display.start("reading")
    tenth = SeededTenth(job.settings.get("seed", 0))
    split = no_rows if job.valid else job.valid_after or tenth
    data = read_dataset(recipe, job.sources, split, vocabulary, display.advance)
    rows = data.train.rows + data.valid.rows
    if job.valid:
        valid = read_dataset(recipe, job.valid, on_rows=display.advance)
        data.valid, data.valid_classes = valid.train, valid.train_classes
    elif job.valid_after and 0 in (data.train.rows, data.valid.rows):
        raise InputError(f"--valid-after holds out {'no' if data.train.rows else 'every'} row")
    elif split is tenth and (rows < _LEAST_ROWS_TO_HOLD_OUT or data.splits_the_classes()):
        data = read_dataset(recipe, job.sources)
    return data, rows


def _target(job: TrainingRequest, earlier: Description | None, data: Dataset) -> Target:
    if earlier is None:
        return data.target(job.is_classification)
    if job.is_classification not in (None, earlier.target.classes is not None):
        raise InputError("--task differs from that of the model in --init-from")
    return earlier.target


def _understood(
    job: TrainingRequest, recipe: Recipe, target: Target, data: Dataset
) -> Iterator[str]:
    for part, sources in {"train": job.sources, "valid": job.valid, "test": job.test}.items():
        if sources:
            yield describe_files(part, sources)
    trained_on = {Path(source.title).resolve() for source in job.sources}
    for source in (*job.valid, *job.test):
        if Path(source.title).resolve() in trained_on:
            warn(f"{source.title} is trained on too, so its figures will be too good")
    for role in ("label", "weight", "id", "bag", "number", "split", "ignored"):
        names = [
            repr(column.name) + (f" split at {column.separator!r}" if column.separator else "")
            for column in recipe.with_role(role)
        ]
        if names:
            yield f"{role:9}{', '.join(names)}"
    if target.classes:
        negative, positive = target.classes
        yield f"task     classification, of {positive:g} against {negative:g}"
    else:
        yield f"task     regression, of labels such as {data.some_labels()}"
    held_out = (
        f"{data.valid.rows:,} to validate on" if data.valid.rows else "too few to hold any out"
    )
    yield f"rows     {data.train.rows:,} to train on, {held_out}"


def _prepare(
    job: TrainingRequest,
    problem: Problem,
    data: Dataset,
    settings: Settings,
    workspace: Workspace,
    display: Display,
) -> Training:
    identity = {
        **data.fingerprint(),
        "init-from": on_rank_zero(lambda: _origin(job)),
        "columns": [asdict(column) for column in problem.recipe.features],
        "task": asdict(problem.target),
        **asdict(settings),
    }
    if job.resume and (
        resumed := on_rank_zero(
            lambda: resume_point(workspace, identity, job.epochs, job.overwrite)
        )
    ):
        checkpoints, state = resumed
        learner = Learner(problem, state.settings)
        learner.load(checkpoints)
        say(f"resuming after {state.progress.all_rows:,} samples")
        return Training(learner, data, job.epochs, workspace, display, identity, state.progress)

    on_rank_zero(workspace.start_afresh)
    free = {"rate", "l2"} - job.settings.keys()
    if free and data.valid.rows > 0 and not job.init_from:
        display.start("searching", MOST_TRIALS, unit="trials")

        def show(tried: Settings, loss: float) -> None:
            say(f"trial    rate {tried.rate:<8g} L2 {tried.l2:<8g} held-out loss {loss:#.5g}")
            display.advance(1)

        settings = search(problem, data, settings, free, job.epochs or MOST_EPOCHS, show)
    learner = Learner(problem, settings)
    if job.init_from:
        learner.load(*on_rank_zero(job.init_from.checkpoint))
    return Training(learner, data, job.epochs, workspace, display, identity, Progress())


def _origin(job: TrainingRequest) -> str | None:
    """What tells the model in --init-from from others, both before this run ends and after."""
    if job.init_from is None or job.out is None:
        return None
    return "--out" if job.out.samefile(job.init_from.folder) else job.init_from.checkpoint_id()


def _require_finite(learner: Learner, data: Dataset, workspace: Workspace) -> None:
    """No loss has shown what the last step did, and finite gradients can overflow a weight."""
    try:
        if workspace.is_lasting and not on_rank_zero(workspace.is_best_finite):
            raise Diverged("the weights diverged to NaN or infinity; try a lower --rate")
        if data.valid.rows == 0:
            learner.measure(data.train.blocks(share=0))  # One block.
    except Diverged:
        on_rank_zero(workspace.discard_run)  # Resuming it would end the same way.
        raise


def _publish(
    learner: Learner, description: Description, vocabulary: Vocabulary | None, workspace: Workspace
) -> None:
    """Only rank 0 has a vocabulary."""
    with contextlib.ExitStack() as stack:
        draft = on_rank_zero(lambda: stack.enter_context(workspace.publishing()))
        learner.save_for_serving(draft)
        keys = learner.keys_on_rank_zero()
        if vocabulary is None:
            return
        description.write(draft / RECIPE)
        keys.sort()
        vocabulary.save(draft / IDS, keys)
