"""Waits for what another thread or process does, however the machine schedules them."""

import time


def until(condition, pause=0.01):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(pause)
