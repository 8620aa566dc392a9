"""Builds programs: their variables, ops and parameters."""
