"""Training from Python."""

import difflib
import signal
import tempfile
from dataclasses import fields, replace
from typing import Any

from sparsefluid import distributed
from sparsefluid.io import local_path

from .._dataset._ranks import is_rank_zero, scratch_parent
from .._errors import Stopped
from .._reading._columns import Columns
from .._using._model import Model
from . import _job
from ._display import quiet, say, summary_of
from ._options import Options
from ._request import Request


def train(
    data: Any, label: Columns | None = None, *, progress: bool = True, **options: Any
) -> Model:
    """Does what `sparsefluid train` does, with its options as keywords. See docs/trainer.md.

    `data`, `valid` and `test` are each a file, a folder or a glob, a pandas, Polars or Arrow
    table, a dict of lists or a list of dicts, or a list of several of those. `label` may be a list,
    `bags` maps columns to separators, `valid_after` maps a column to a number or a time, and
    `init_from` may be a `Model`. Bad input raises `InputError`.
    """
    known = [it.name for it in fields(Options)]
    if "learning_rate" in options and "rate" not in options:
        options["rate"] = options.pop("learning_rate")
    if unknown := sorted(options.keys() - known):
        [nearest] = difflib.get_close_matches(unknown[0], known, n=1, cutoff=0)
        raise TypeError(f"train() has no argument {unknown[0]!r}; did you mean {nearest!r}?")
    if isinstance(start := options.get("init_from"), Model):
        options["init_from"] = start._current_folder()
    chosen = Options(label=label, **options)

    with quiet(not (progress and is_rank_zero())), distributed.together():
        scratch = None
        if chosen.out is None:
            parent = scratch_parent()
            if is_rank_zero():
                scratch = tempfile.TemporaryDirectory(prefix="sparsefluid-", dir=parent)
        out = local_path(chosen.out or distributed.all_gather(scratch and scratch.name)[0] or "")
        try:
            report = _job.run(Request(data, replace(chosen, out=out)))
        except Stopped as stop:
            can_resume = stop.is_saved and chosen.out
            say(f"{stop}; {'go on with resume=True' if can_resume else 'nothing was saved'}")
            signal.raise_signal(
                stop.number
            )  # To the caller's handler, which it was held back from.
            raise KeyboardInterrupt from None
        for line in summary_of(report):
            say(line)
        distributed.barrier()
        return Model(out, chosen.device, report, scratch)
