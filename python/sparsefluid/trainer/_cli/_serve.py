"""Starts uvicorn's workers on one model."""

import contextlib
import gc
import importlib.util
import json
import os
import socket
import tempfile
from pathlib import Path
from typing import Any

from sparsefluid._runtime._data import holds_compact_model

from .._errors import InputError, Stopped
from .._training._display import say
from ._compact import compact

_SECONDS_TO_FINISH = 30


def serve(folder: Path, host: str, port: int, workers: int, watch: bool, verify: bool) -> None:
    if not all(map(importlib.util.find_spec, ("prometheus_client", "uvicorn"))):
        raise InputError("the server is an extra: pip install 'sparsefluid[serve]'")
    with tempfile.TemporaryDirectory(prefix="sparsefluid-") as scratch:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = scratch  # It is read when the client is imported.
        import uvicorn

        from .._serving import _app

        if workers > 1 and not watch and not holds_compact_model(folder):
            compact(folder, folder := Path(scratch, "model"), "float32")  # So that they share it.
        settings = _app.Settings(str(folder.absolute()), watch, verify)
        app: Any = _app.application(settings)  # Also before workers, which would only be restarted.
        if workers > 1:
            os.environ[_app.SETTINGS] = json.dumps([settings, app.version])
            app = f"{_app.__name__}:{_app.in_a_worker.__name__}"
            gc.collect()  # This process needs no model.
        with _listening(host, port) as listener, contextlib.suppress(Stopped):
            address, port, *_ = listener.getsockname()
            say(f"serving on http://{f'[{address}]' if ':' in address else address}:{port}")
            uvicorn.run(
                app,
                factory=workers > 1,
                fd=listener.fileno(),
                workers=workers,
                interface="asgi3",
                lifespan="off",
                ws="none",
                log_level="warning",
                proxy_headers=False,
                timeout_graceful_shutdown=_SECONDS_TO_FINISH,
            )


def _listening(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise InputError(f"cannot listen on {host}, port {port}: {error.strerror}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Connections inherit it.
    return listener
