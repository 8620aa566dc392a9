"""Verifies checkpoints: those that one load reads, or each of a folder's in turn."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeAlias

from .. import _native
from .._native import Error
from .._runtime._process_group import ALONE, ProcessGroup
from ._checkpoint import Checkpoint, Damaged
from ._checkpoint_folder import CheckpointFolder

# Verifies a checkpoint's files of one table, or of none, and returns each one's arrays' lengths.
_Lengths: TypeAlias = Callable[[Checkpoint, str | None], list[Counter[str]]]


def verify(
    chain: list[Checkpoint], names: Collection[str], group: ProcessGroup = ALONE
) -> list[Counter[str]]:
    """Checks all that loading those variables reads, so that no size is taken on trust.

    Returns the lengths of the arrays in each of the newest one's files that are of no table.
    """
    newest = chain[-1]
    with _verifying(group) as lengths:
        for name in names:
            if newest.variables[name]["kind"] == "table":
                keys_written = 0
                for parent, checkpoint in zip([None, *chain], chain, strict=False):
                    keys_written = _verify_table(name, checkpoint, parent, keys_written, lengths)
        return _verify_values(newest, names, lengths)


@dataclass
class _Finding:
    """What a checkpoint hands down to those that add to it."""

    checkpoint: Checkpoint
    keys_written: dict[str, int | Damaged] = field(default_factory=dict)  # By table, in its chain.
    problem: Damaged | None = None


class Audit:
    """Tells which of a folder's checkpoints would load. It reads each file once at most."""

    def __init__(self, folder: CheckpointFolder) -> None:
        self._folder = folder
        self._findings: dict[int, _Finding | Damaged] = {}  # The latter if its chain is broken.

    def problem_of(self, number: int) -> Damaged | None:
        unseen, link = [], number
        while link not in self._findings:
            try:
                checkpoint = self._folder.read(link)
                parent = self._folder.parent_of(checkpoint, link)
            except Damaged as damage:
                self._findings[link] = damage
                break
            unseen.append((link, checkpoint, parent))
            if parent is None:
                break
            link = parent
        with _verifying(ALONE) as lengths:
            for link, checkpoint, parent in reversed(unseen):
                inherited = None if parent is None else self._findings[parent]
                self._findings[link] = (
                    inherited
                    if isinstance(inherited, Damaged)
                    else _examine(checkpoint, inherited, lengths)
                )
        found = self._findings[number]
        return found if isinstance(found, Damaged) else found.problem


def _examine(checkpoint: Checkpoint, parent: _Finding | None, lengths: _Lengths) -> _Finding:
    finding = _Finding(checkpoint)
    for name, saved in checkpoint.variables.items():
        if saved["kind"] != "table":
            continue
        written = parent.keys_written.get(name, 0) if parent else 0
        try:
            if not isinstance(written, Damaged):
                earlier = parent.checkpoint if parent else None
                written = _verify_table(name, checkpoint, earlier, written, lengths)
        except Damaged as damage:
            written = damage
        finding.keys_written[name] = written
        if isinstance(written, Damaged):
            finding.problem = finding.problem or written
    try:
        _verify_values(checkpoint, checkpoint.variables, lengths)
    except Damaged as damage:
        finding.problem = finding.problem or damage
    return finding


@contextmanager
def _verifying(group: ProcessGroup) -> Iterator[_Lengths]:
    with ThreadPoolExecutor(min(_native.thread_count(), 4)) as threads:

        def lengths(checkpoint: Checkpoint, table: str | None) -> list[Counter[str]]:
            files = checkpoint.files_of(table)
            share = files[group.rank :: group.size]
            own = list((threads.map if len(share) > 1 else map)(checkpoint.verify, share))
            found = group.all_gather("verifying a checkpoint", own)
            return [found[i % group.size][i // group.size] for i in range(len(files))]

        yield lengths


def _verify_table(
    name: str,
    checkpoint: Checkpoint,
    parent: Checkpoint | None,
    keys_written: int,
    lengths: _Lengths,
) -> int:
    """Returns the keys written up to this checkpoint, given those written up to its parent."""
    keys_written += sum(file["keys"] for file in lengths(checkpoint, name))
    with checkpoint.blaming_manifest():
        table, earlier = checkpoint.variables[name], (parent or checkpoint).variables[name]
        if not 0 <= table["keys"] <= keys_written:
            claim = f'"{name}" claims {table["keys"]:,} keys'
            raise Error(f"{claim}, but the files hold {keys_written:,}")
        if any(table[f] != earlier[f] for f in ("dtype", "stored_as", "width", "max_waiting")):
            raise Error(f'"{name}" is not the same table as in the checkpoint that it adds to')
    return keys_written


def _verify_values(
    checkpoint: Checkpoint, names: Collection[str], lengths: _Lengths
) -> list[Counter[str]]:
    by_file, found = lengths(checkpoint, None), Counter[str]()
    for file in by_file:
        found.update(file)
    with checkpoint.blaming_manifest():
        for name in names:
            for part, array in checkpoint.variables[name].get("parts", {}).items():
                if math.prod(array["shape"]) != found[f"{part}/{name}"]:
                    raise Error(f'"{name}" has shape {array["shape"]}, which its files do not fill')
    return by_file
