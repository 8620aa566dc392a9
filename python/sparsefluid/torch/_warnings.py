"""Warnings that point at the caller's own line."""

import sys
import warnings
from types import FrameType


def warn(message: str) -> None:
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and module_of(frame).partition(".")[0] in ("sparsefluid", "torch"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def module_of(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "")
