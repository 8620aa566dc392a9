"""Finds out who is calling, where PyTorch has no hook that tells."""

import sys
import traceback
import warnings
from types import FrameType

import torch


def warn(message: str) -> None:
    """Issues a warning that points at the user's own line."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and module_of(frame).partition(".")[0] in ("sparsefluid", "torch"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def unknown_release(task: str, way_out: str) -> RuntimeError:
    """Returns the error for a release of PyTorch whose insides are not as we expect."""
    return RuntimeError(
        f"sparsefluid cannot {task} under PyTorch {torch.__version__}, which has changed how that "
        f"works. {way_out}, or use a release that docs/limits.md lists"
    )


def callers_in(module: str) -> list[str]:
    """That module's functions on the stack, the innermost first."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return [frame.f_code.co_name for frame in frames if module_of(frame) == module]


def is_called_from(*packages: str) -> bool:
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return any(module_of(frame).startswith(packages) for frame in frames)


def module_of(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "")
