"""Who is calling, and warnings that point at the user's own line."""

import sys
import traceback
import warnings
from types import FrameType


def warn(message: str) -> None:
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and module_of(frame).partition(".")[0] in ("sparsefluid", "torch"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def callers_in(module: str) -> list[str]:
    """That module's functions on the stack, the innermost first."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return [frame.f_code.co_name for frame in frames if module_of(frame) == module]


def module_of(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "")
