"""Lets activation checkpointing repeat a lookup exactly, though the table has gained keys since.

A checkpointed region runs once in the forward pass and again in the backward pass. PyTorch has no
call that tells which region is running, so it is found on the stack. The region's own object keeps
the record of its lookups, which therefore lasts just as long as they can be repeated.

That depends on the names of PyTorch's local variables, so it is tried out before it is trusted.
"""

import functools
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NoReturn, TypeVar

import torch
from torch.autograd.function import FunctionCtx
from torch.utils.checkpoint import checkpoint

from ._callers import module_of, unknown_release

_Found = TypeVar("_Found")
_Compare = Callable[[Any, Any], bool]

_CHECKPOINT_FILE = torch.utils.checkpoint.__file__
_METHODS = "forward", "backward"


@dataclass
class _Record:
    lookups: list[tuple[Any, Any]] = field(default_factory=list)  # What was asked, and was found.
    backward_pass: int = -1
    repeated: int = 0  # In that pass.


class Regions:
    """The checkpointed regions that the caller is in."""

    def __init__(self) -> None:
        self._recording: list[_Record] = []
        self._repeating: _Record | None = None
        frame: FrameType | None = sys._getframe(1)
        while frame and not self._repeating:
            code = frame.f_code
            if code.co_name not in _METHODS and code.co_filename != _CHECKPOINT_FILE:
                pass
            elif (region := _region_started_in(frame)) is not None:
                self._recording.append(_record_of(region))
            elif (region := _region_repeated_in(frame)) is not None:
                self._repeating = _record_of(region)
            frame = frame.f_back

    def recall(self, asked: Any, is_same: _Compare, fetch: Callable[[bool], _Found]) -> _Found:
        """Returns what those lookups found at first, or else fetches and records them.

        `fetch` is told whether they will be repeated.
        """
        found: _Found = self._found_before(asked, is_same) or fetch(bool(self._recording))
        for record in self._recording:
            record.lookups.append((asked, found))
        return found

    def _found_before(self, asked: Any, is_same: _Compare) -> Any:
        """Returns what was recorded for the next lookup of the region that is being repeated."""
        record = self._repeating
        if not record or not record.lookups:
            if is_in_backward() and not _finds_regions():
                raise unknown_release(
                    "repeat a lookup in checkpointed code", "Look the keys up outside that code"
                )
            return None
        if record.backward_pass != (backward_pass := torch._C._current_graph_task_id()):
            record.backward_pass, record.repeated = backward_pass, 0
        asked_before, found = record.lookups[record.repeated % len(record.lookups)]
        if not is_same(asked_before, asked):
            return None
        record.repeated += 1
        return found


def is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def refuse_unknown_repeat() -> NoReturn:
    raise RuntimeError(
        "this lookup is repeated in the backward pass, where min_count may have admitted more keys "
        "than it saw at first. Use torch.utils.checkpoint.checkpoint, or look the keys up outside "
        "the checkpointed code"
    )


@functools.cache
def _finds_regions() -> bool:
    """Tries both kinds of checkpointing, on a new thread, where the caller's modes are not set."""
    with ThreadPoolExecutor(1) as pool:
        return all(pool.map(_finds_a_region, (False, True)))


def _finds_a_region(is_reentrant: bool) -> bool:
    passes = []

    def region(x: torch.Tensor) -> torch.Tensor:
        passes.append(Regions())
        return x.sin()

    start = torch.ones(1, device="cpu", requires_grad=True)
    checkpoint(region, start, use_reentrant=is_reentrant, preserve_rng_state=False).backward()
    return any(record is passes[-1]._repeating for record in passes[0]._recording)


def _record_of(region: Any) -> _Record:
    return vars(region).setdefault("_sparsefluid_record", _Record())


def _region_started_in(frame: FrameType) -> Any:
    if module_of(frame) == "torch.utils.checkpoint" and "gen" in frame.f_code.co_varnames:
        generator = frame.f_locals.get("gen")
        return generator and generator.gi_frame.f_locals.get("new_frame")
    return _function_context(frame, "forward")


def _region_repeated_in(frame: FrameType) -> Any:
    if frame.f_code.co_name == "unpack_hook" and module_of(frame) == "torch.utils.checkpoint":
        return frame.f_locals.get("frame")
    return _function_context(frame, "backward")


def _function_context(frame: FrameType, method: str) -> FunctionCtx | None:
    """Reentrant checkpointing, PyTorch's or another library's, is an `autograd.Function`."""
    if frame.f_code.co_name != method or frame.f_code.co_varnames[:1] != ("ctx",):
        return None
    context = frame.f_locals.get("ctx")
    return context if isinstance(context, FunctionCtx) else None
