"""Runs programs: the executor, what it is fed, and the ranks that it runs with."""
