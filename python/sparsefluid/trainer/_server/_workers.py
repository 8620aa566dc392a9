"""Keeps a server's worker processes running.

Each is a fork of the process that loaded the model, also when it replaces one that died. So all
serve one model and share its memory, whatever has become of its folder, and start at once.
"""

import contextlib
import multiprocessing
import multiprocessing.connection
import os
import signal
import threading
import time
from collections.abc import Callable
from multiprocessing.process import BaseProcess

from .._errors import Stopped
from .._training._display import say

_STOPS = {signal.SIGINT, signal.SIGTERM}
_SECONDS_BEFORE_A_RESTART = 0.5


def supervise(work: Callable[[], None], count: int, on_stop: Callable[[], None]) -> None:
    """Runs `work` in so many processes until a signal raises `Stopped`, and waits for their end."""
    workers: dict[int, BaseProcess] = {}

    def start() -> BaseProcess:
        # A signal must find the new process among the workers, and ready to handle it.
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOPS)
        try:
            worker = multiprocessing.get_context("fork").Process(target=_run, args=[work])
            worker.start()
            workers[worker.sentinel] = worker
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOPS)
        return worker

    try:
        for _ in range(count):
            start()
        while True:
            for sentinel in workers.keys() & multiprocessing.connection.wait(list(workers)):
                (ended := workers.pop(sentinel)).join()
                time.sleep(_SECONDS_BEFORE_A_RESTART)
                say(f"worker {ended.pid} {_end_of(ended)}; worker {start().pid} restarts it")
    finally:
        on_stop()
        for worker in workers.values():
            worker.terminate()
        for worker in workers.values():
            worker.join()


def _run(work: Callable[[], None]) -> None:
    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=end_with_parent, daemon=True).start()
    with contextlib.suppress(Stopped):
        try:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOPS)
            work()
        finally:  # Ctrl-C is followed by the parent's SIGTERM.
            for number in _STOPS:
                signal.signal(number, signal.SIG_IGN)


def _end_of(worker: BaseProcess) -> str:
    status = worker.exitcode or 0
    return f"died of signal {-status}" if status < 0 else f"ended with status {status}"
