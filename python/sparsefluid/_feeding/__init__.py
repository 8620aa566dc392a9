"""Fluid's sources of feeds: loaders of Python's generators, and datasets of slot text."""
