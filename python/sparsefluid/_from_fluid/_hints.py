"""Calls that Fluid's programs make, and that change no result."""

import contextlib
from collections.abc import Iterator

_RELEASE = "1.8.5"


def require_version(min_version: str, max_version: str | None = None) -> None:
    """Raises unless Fluid 1.8.5, whose API this package follows, is within those releases."""

    def parts(version: str) -> list[int]:
        return [*map(int, version.split(".")), 0, 0, 0][:4]

    if not parts(min_version) <= parts(_RELEASE) <= parts(max_version or _RELEASE):
        wanted = f"{min_version} to {max_version}" if max_version else f"{min_version} or later"
        raise RuntimeError(f"sparsefluid follows Fluid {_RELEASE}, but the script needs {wanted}")


@contextlib.contextmanager
def name_scope(prefix: str | None = None) -> Iterator[None]:
    """Does nothing. In Fluid it labels ops in a drawing, and names no variable."""
    yield


@contextlib.contextmanager
def device_guard(device: str | None = None) -> Iterator[None]:
    """Does nothing, since every op runs on the executor's place."""
    yield
