"""A growing table's settings, and its whole state as tensors, which docs/formats.md defines."""

import json
from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import asdict, dataclass, replace

import torch

from .. import _native
from .._types import Array
from ..io._checkpoint import FORMAT_VERSION, TABLE_COUNTS, Json, piece_layouts, verify_buckets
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

    def storing(self, dtype: torch.dtype) -> "Spec":
        if dtype not in _FORMATS:
            raise TypeError(f"a table cannot hold {dtype}")
        return replace(self, dtype=_FORMATS[dtype][0], stored_as=_FORMATS[dtype][1])

    @property
    def computed_in(self) -> torch.dtype:
        return _dtype_named(self.dtype)


def new_table(spec: Spec, device: torch.device) -> _native.Variable:
    head = asdict(spec) | dict.fromkeys(("keys", "height", "time", *TABLE_COUNTS), 0)
    with on_current_stream(device):
        return _native.new_table(place_of(device), head | {"states": {}})


def state_of(table: _native.Variable, updates: Counter[str], device: torch.device) -> State:
    """A copy, on the host."""
    pieces = defaultdict(list)

    def keep(piece: dict[str, Array], *_: int) -> None:
        for name, array in piece.items():
            pieces[name].append(torch.from_numpy(array))

    hold = _native.ScopeHold(_native.Scope(), _native.Purpose.SAVING, [table])
    with closing(hold), on_current_stream(device):
        saver = _native.TableSaver(table)
        head = saver.head()
        saver.for_each_piece(False, keep)
    state = {"head": _encoded({"version": FORMAT_VERSION, "updates": updates, **head})}
    for layout in _layouts(head):
        for name, (dtype, shape) in layout.items():
            found = torch.cat(pieces.pop(name)).view(dtype) if name in pieces else None
            state[name] = (
                torch.empty(0, *shape, dtype=dtype) if found is None else found.view(-1, *shape)
            )
    return state


def names_in(state: State) -> set[str]:
    """All that a state with its head must have."""
    return {"head", *(name for layout in _layouts(_head_of(state)) for name in layout)}


def updates_in(state: State) -> Counter[str]:
    return Counter(_head_of(state)["updates"])


def without_optimizer(state: State) -> State:
    return state | {"head": _encoded(_head_of(state) | {"states": {}, "updates": {}})}


def table_from(state: State, spec: Spec, device: torch.device) -> tuple[_native.Variable, Spec]:
    """A new table with the type and policy of `spec`, but the state's way of drawing new rows."""
    saved = _head_of(state)
    spec = replace(spec, **{name: saved[name] for name in ("min", "max", "seed")})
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
                verify_buckets(state["buckets"].cpu().numpy(), head)
            for at in range(0, count, _ROWS_IN_A_PIECE):
                rows = slice(at, at + _ROWS_IN_A_PIECE)
                loader.add(
                    {name: _bytes_of(state[name][rows], t) for name, (t, _) in layout.items()}
                )
    if _native.TableHandle(table).size() != len(state["keys"]):
        raise ValueError("some key occurs twice")
    return table, spec


def _encoded(head: Json) -> torch.Tensor:
    return torch.tensor(list(json.dumps(head).encode()), dtype=torch.uint8, device="cpu")


def _head_of(state: State) -> Json:
    head: Json = json.loads(bytes(state["head"].tolist()))
    if head["version"] > FORMAT_VERSION:
        raise ValueError(f"its format version, {head['version']}, needs a newer sparsefluid")
    return head


def _layouts(head: Json) -> list[dict[str, tuple[torch.dtype, list[int]]]]:
    """As in a checkpoint, but in types that every release of PyTorch can save."""
    _, rows, waiting = piece_layouts(head)
    names = {"uint16": "bfloat16", "uint64": "int64"}
    return [
        {name: (_dtype_named(names.get(t, t)), shape) for name, (t, shape) in layout.items()}
        for layout in ([rows, waiting] if head["min_count"] > 1 else [rows])
    ]


def _bytes_of(rows: torch.Tensor, dtype: torch.dtype) -> Array:
    return rows.detach().to("cpu", dtype).contiguous().view(len(rows), -1).view(torch.uint8).numpy()


def _dtype_named(name: str) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, name)
    return dtype
