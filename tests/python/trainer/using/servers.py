"""Runs `sparsefluid serve` as real processes on the loopback address."""

import contextlib
import http.client
import json
import os
import signal
import subprocess
import sys
from pathlib import Path


class Server:
    def __init__(self, process):
        self.process = process
        self.host, port = process.stderr.readline().removeprefix("serving on http://").split(":")
        self.port = int(port)

    def connection(self):
        return contextlib.closing(http.client.HTTPConnection(self.host, self.port, timeout=60))

    def ask(self, path, body=None):
        with self.connection() as connection:
            content = body if isinstance(body, bytes | None) else json.dumps(body)
            connection.request("GET" if body is None else "POST", path, content)
            answer = connection.getresponse()
            text = answer.read().decode()
        return answer.status, text if path == "/metrics" else json.loads(text)

    def workers(self):
        pid = self.process.pid
        return list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))

    @contextlib.contextmanager
    def only(self, worker):
        """Pauses the other workers, so that this one answers."""
        others = set(self.workers()) - {worker}
        for other in others:
            os.kill(other, signal.SIGSTOP)
        try:
            yield
        finally:
            for other in others:
                os.kill(other, signal.SIGCONT)

    def metrics(self):
        lines = self.ask("/metrics")[1].splitlines()
        return {
            x.split()[0].removeprefix("sparsefluid_"): float(x.split()[1])
            for x in lines
            if x[0] != "#"
        }


@contextlib.contextmanager
def serving(*arguments, ulimit=None):
    command = [sys.executable, "-m", "sparsefluid", "serve", "--port=0", *arguments]
    if ulimit:  # On two cores, since each thread's stack counts as memory, though it is unused.
        cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
        command = ["bash", "-c", f'ulimit {ulimit} && exec taskset -c {cores} "$@"', "-", *command]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield Server(process)
        finally:
            process.terminate()
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 0
