"""A growing table's settings, and its whole state as tensors, which docs/formats.md defines."""

import json
import math
from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import asdict, dataclass, replace

import torch

from .. import _native
from .._types import Array
from ..io._checkpoint import TABLE_COUNTS, Json, piece_layouts, verify_buckets
from ._devices import on_current_stream, place_of

State = dict[str, torch.Tensor]

# What a table computes in, and what it stores rows as if that differs.
_FORMATS = {
    torch.float32: ("float32", ""),
    torch.float64: ("float64", ""),
    torch.float16: ("float32", "float16"),
    torch.bfloat16: ("float32", "bfloat16"),
}
_ROWS_IN_A_PIECE = 1 << 16
_NEWEST_VERSION = 2


@dataclass(frozen=True)
class Spec:
    """Its names are those of a table in a checkpoint's manifest."""

    width: int
    dtype: str
    stored_as: str
    min: float
    max: float
    seed: int
    min_count: int
    max_waiting: int
    ttl_steps: int
    max_keys: int
    normal: tuple[float, float] | None = None  # A mean and deviation, in place of `min` and `max`.

    def storing(self, dtype: torch.dtype) -> "Spec":
        require_storable(dtype)
        return replace(self, dtype=_FORMATS[dtype][0], stored_as=_FORMATS[dtype][1])

    @property
    def computed_in(self) -> torch.dtype:
        return _dtype_named(self.dtype)


def require_storable(dtype: torch.dtype) -> None:
    if not isinstance(dtype, torch.dtype) or dtype not in _FORMATS:
        raise TypeError(
            f"a table cannot hold {dtype!r}. Its dtype must be torch.float32 or torch.float64, or "
            "to save memory, torch.float16 or torch.bfloat16"
        )


def new_table(spec: Spec, device: torch.device) -> _native.Variable:
    head = _given(asdict(spec)) | dict.fromkeys(("keys", "height", "time", *TABLE_COUNTS), 0)
    with on_current_stream(device):
        return _native.new_table(place_of(device), head | {"states": {}})


def current_head(table: _native.Variable, updates: Counter[str]) -> Json:
    """It has the lowest version that can describe the table, so that older releases load most."""
    head = _native.TableSaver(table).head()
    return json.loads(
        json.dumps({"version": 2 if "normal" in head else 1, "updates": updates, **head})
    )


def state_of(table: _native.Variable, updates: Counter[str], device: torch.device) -> State:
    """A copy, on the host."""
    pieces = defaultdict(list)

    def keep(piece: dict[str, Array], *_: int) -> None:
        for name, array in piece.items():
            pieces[name].append(torch.from_numpy(array))

    hold = _native.ScopeLock(_native.Scope(), _native.Purpose.SAVING, [table])
    with closing(hold), on_current_stream(device):
        head = current_head(table, updates)
        _native.TableSaver(table).for_each_piece(False, keep)
    state = {"head": encoded(head)}
    for layout in _layouts(head):
        for name, (dtype, shape) in layout.items():
            found = torch.cat(pieces.pop(name)).view(dtype) if name in pieces else None
            state[name] = (
                torch.empty(0, *shape, dtype=dtype) if found is None else found.view(-1, *shape)
            )
    return state


def names_in(state: State) -> set[str]:
    """All that a state with its head must have."""
    return {"head", *(name for layout in _layouts(head_of(state)) for name in layout)}


def updates_in(state: State) -> Counter[str]:
    return Counter(head_of(state)["updates"])


def without_optimizer(state: State) -> State:
    return state | {"head": encoded(head_of(state) | {"states": {}, "updates": {}})}


def with_optimizer(state: State, op: str, steps: int, columns: State, initial: float) -> State:
    """`columns` is that optimizer's state for each key, and `initial` a new key's."""
    head = head_of(state)
    head["states"] |= dict.fromkeys(columns, initial)
    head["updates"][op] = steps
    return state | {"head": encoded(head)} | {f"state.{name}": v for name, v in columns.items()}


def with_initializer(state: State, spec: Spec) -> State:
    """With the way in which `spec` draws new rows."""
    if spec.normal:
        numbers, is_ordered = spec.normal, spec.normal[1] >= 0
        asked = "mean {} and std {}".format(*numbers)
    else:
        numbers, is_ordered = (spec.min, spec.max), spec.min <= spec.max
        asked = "values from {} to {}".format(*numbers)
    if not is_ordered or not math.fsum(map(abs, numbers)) <= torch.finfo(torch.float32).max:
        raise ValueError(f"new rows cannot be drawn with {asked}")
    drawing = {name: getattr(spec, name) for name in ("min", "max", "seed", "normal")}
    return state | {"head": encoded(_given(head_of(state) | drawing))}


def table_from(state: State, spec: Spec, device: torch.device) -> tuple[_native.Variable, Spec]:
    """A new table with the type and policy of `spec`, but the state's way of drawing new rows."""
    saved = head_of(state)
    normal = tuple(saved["normal"]) if "normal" in saved else None
    spec = replace(spec, normal=normal, **{name: saved[name] for name in ("min", "max", "seed")})
    head = saved | {"dtype": spec.dtype, "stored_as": spec.stored_as}
    table = new_table(spec, device)
    most_keys = len(state["keys"])
    with on_current_stream(device), closing(_native.TableLoader(table, head, most_keys)) as loader:
        loader.start()
        for layout in _layouts(head):
            count = len(state[next(iter(layout))])
            for name, (dtype, shape) in layout.items():
                if not dtype.is_floating_point and state[name].dtype != dtype:
                    raise TypeError(f"{name} must be {dtype}, not {state[name].dtype}")
                if list(state[name].shape) != [count, *shape]:
                    raise ValueError(
                        f"{name} has shape {list(state[name].shape)}, not {[count, *shape]}"
                    )
            if "buckets" in layout:
                verify_buckets(state["buckets"].numpy(force=True), head)
            for at in range(0, count, _ROWS_IN_A_PIECE):
                rows = slice(at, at + _ROWS_IN_A_PIECE)
                loader.add(
                    {name: _bytes_of(state[name][rows], t) for name, (t, _) in layout.items()}
                )
    if _native.TableHandle(table).size() != len(state["keys"]):
        raise ValueError("some key occurs twice")
    return table, spec


def encoded(head: Json) -> torch.Tensor:
    return torch.tensor(list(json.dumps(head).encode()), dtype=torch.uint8, device="cpu")


def head_of(state: State) -> Json:
    head: Json = json.loads(bytes(state["head"].tolist()))
    if head["version"] > _NEWEST_VERSION:
        raise ValueError(f"its format version, {head['version']}, needs a newer sparsefluid")
    return head


def _given(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def _layouts(head: Json) -> list[dict[str, tuple[torch.dtype, list[int]]]]:
    """As in a checkpoint, but in types that every release of PyTorch can save."""
    _, rows, waiting = piece_layouts(head)
    names = {"uint16": "bfloat16", "uint64": "int64"}
    return [
        {name: (_dtype_named(names.get(t, t)), shape) for name, (t, shape) in layout.items()}
        for layout in ([rows, waiting] if head["min_count"] > 1 else [rows])
    ]


def _bytes_of(rows: torch.Tensor, dtype: torch.dtype) -> Array:
    on_host = rows.detach().to("cpu", dtype).resolve_neg()
    return on_host.contiguous().view(len(rows), -1).view(torch.uint8).numpy()


def _dtype_named(name: str) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, name)
    return dtype
