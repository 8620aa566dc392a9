"""Holds `data_generator`, where Fluid has it."""

from . import data_generator

__all__ = ["data_generator"]
