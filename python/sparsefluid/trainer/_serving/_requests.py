"""The bodies of the server's requests, and their limits."""

import json
from typing import Any

MOST_BYTES, MOST_ROWS = 16 << 20, 10_000


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def fields_in(body: bytes, listed: str, others: dict[str, Any], form: str) -> dict[str, Any]:
    """The list `listed`, which may come alone, and `others`, of their defaults' types."""
    try:
        request = json.loads(body, parse_int=str, parse_float=str)  # As in JSON lines.
    except (ValueError, RecursionError) as error:
        raise Refusal(400, f"the request is not JSON: {error}") from None
    request = {listed: request} if isinstance(request, list) else request
    if (
        not isinstance(request, dict)
        or not isinstance(request.get(listed), list)
        or request.keys() - {listed, *others}
        or any(not isinstance(request.get(k) or v, type(v)) for k, v in others.items())
    ):
        raise Refusal(400, f"the request must be {form}")
    if any(isinstance(it, list) and len(it) > MOST_ROWS for it in request.values()):
        raise Refusal(413, f"a request may have up to {MOST_ROWS:,} rows")
    return request


def rows_in(body: bytes) -> tuple[list[Any], dict[str, Any]]:
    """And the cells that they share."""
    form = '{"rows": [{...}, ...]}, perhaps with "shared": {...}'
    request = fields_in(body, "rows", {"shared": {}}, form)
    return request["rows"], request.get("shared") or {}
