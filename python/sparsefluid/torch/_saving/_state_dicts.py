"""Tables in a model's `state_dict()`, where one that several modules share is stored once.

The first of those modules has the table's tensors, and a `name` in its head. Each other has only a
head, whose `same_as` is that name. The head also refers to the tensors through an attribute, which
`torch.save` keeps and does not store twice, so that any part of such a dict loads by itself.
"""

import contextlib
import contextvars
import sys
import threading
import traceback
import weakref
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import torch

from .._parameter import TableParameter
from .._storage import HEAD_VERSION, State, current_head, encoded, head_of, names_in

_are_left_out = contextvars.ContextVar("tables_are_left_out", default=False)


@contextlib.contextmanager
def tables_left_out() -> Iterator[None]:
    """Inside the block, `state_dict` and `load_state_dict` pass over every table."""
    token = _are_left_out.set(True)
    try:
        yield
    finally:
        _are_left_out.reset(token)


class _Head(torch.Tensor):
    """`torch.distributed.checkpoint` loads in place, so it cannot fill a table of another size.

    It asks each tensor for its size first, so this one can say what to use. Its copies are plain.
    """

    __torch_function__ = torch._C._disabled_torch_function_impl

    def size(self, *axis: Any, **options: Any) -> Any:
        # PyTorch 2.4 asks from deeper in its planner, and would load a part of the table.
        for caller, _ in traceback.walk_stack(sys._getframe()):
            if caller.f_code.co_name == "create_default_local_load_plan":
                _require_saved_sizes(*map(caller.f_locals.get, ("state_dict", "metadata", "fqn")))
        return super().size(*axis, **options)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.clone().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        return self.clone()


def _require_saved_sizes(state_dict: Any, metadata: Any, fqn: Any) -> None:
    for name, saved in metadata.state_dict_metadata.items():
        if name.startswith(fqn.removesuffix("head")) and name.endswith(("head", "keys", "buckets")):
            present = state_dict.get(name)
            if torch.is_tensor(present) and present.shape != saved.size:
                raise RuntimeError(  # PyTorch 2.4 would reword a ValueError.
                    f"torch.distributed.checkpoint cannot load {name}, since a sparsefluid table "
                    "changes size. Use sparsefluid.torch.save_checkpoint and load_checkpoint. For "
                    "this folder, call its format_utils.dcp_to_torch_save, and give what "
                    "torch.load reads from that file to load_state_dict"
                )


def save_table(table: TableParameter, destination: dict[str, Any], prefix: str) -> None:
    if _are_left_out.get():
        return
    table.require_whole()
    if (first := _saved_under(table, destination)) is None or first == prefix:
        state = table.state()
        state["head"] = state["head"].as_subclass(_Head)
        destination.update({prefix + name: tensor for name, tensor in state.items()})
    else:
        shared = {"head": destination[f"{first}head"]}
        if "name" not in (head := head_of(shared)):
            named = encoded(head | {"name": first}).as_subclass(_Head)
            shared["head"] = destination[f"{first}head"] = named
        alias = encoded({"version": HEAD_VERSION, "same_as": first})
        alias.table_state = {name: destination[first + name] for name in names_in(shared)}
        destination[f"{prefix}head"], prefix = alias, first
    table.last_saved = prefix, weakref.ref(destination[f"{prefix}head"])


def _saved_under(table: TableParameter, destination: dict[str, Any]) -> str | None:
    """The prefix under which the destination has the table as it is now."""
    if table.last_saved is None:
        return None
    prefix, head = table.last_saved[0], table.last_saved[1]()
    if head is None or destination.get(f"{prefix}head") is not head:
        return None
    saved = head_of({"head": head})
    is_current = current_head(table.table, table.updates).items() <= saved.items()
    is_whole = all(prefix + name in destination for name in names_in({"head": head}))
    return prefix if is_current and is_whole else None


class _Load:
    """The shared tables that one call of `load_state_dict` has met, by name. All is held weakly."""

    def __init__(self, missing_keys: list[str]) -> None:
        self.missing_keys = missing_keys
        self.states: dict[str, weakref.WeakValueDictionary[str, torch.Tensor]] = {}
        self.loaded: weakref.WeakValueDictionary[tuple[str, int], TableParameter] = (
            weakref.WeakValueDictionary()
        )
        # Modules that came before the one with the tensors, and the key that each is missing.
        self.waiting: dict[str, list[tuple[weakref.ref[TableParameter], str]]] = defaultdict(list)

    def load_once(self, table: TableParameter, name: str, state: State) -> None:
        if (name, id(table)) not in self.loaded:
            table.load(state)
            self.loaded[name, id(table)] = table


_latest = threading.local()


def load_table(
    table: TableParameter, state: State, prefix: str, missing_keys: list[str]
) -> set[str]:
    """Returns the names that belong to the table, and reports those that `state` lacks."""
    if _are_left_out.get():
        return set()
    if "weight" in state:
        raise ValueError("its state is that of a PyTorch module; use from_pretrained")
    if "head" in state and "same_as" in head_of(state):
        _load_alias(table, state, prefix, _load_with(missing_keys))
        return {"head"}
    needed = names_in(state) if "head" in state else {"head"}
    missing_keys += sorted(prefix + name for name in needed - state.keys())
    if needed <= state.keys():
        table.load(state)
        if (name := head_of(state).get("name")) is not None:
            _share(table, name, {key: state[key] for key in needed}, _load_with(missing_keys))
    return needed


def _load_with(missing_keys: list[str]) -> _Load:
    """PyTorch gives all the modules in one load the same list."""
    if not hasattr(_latest, "load") or _latest.load.missing_keys is not missing_keys:
        _latest.load = _Load(missing_keys)
    return _latest.load


def _load_alias(table: TableParameter, state: State, prefix: str, load: _Load) -> None:
    name = head_of(state)["same_as"]
    if shared := load.states.get(name) or getattr(state["head"], "table_state", None):
        load.load_once(table, name, dict(shared))
    else:
        load.missing_keys.append(missing := f"{prefix}rows, which is shared with {name}rows")
        load.waiting[name].append((weakref.ref(table), missing))


def _share(table: TableParameter, name: str, state: State, load: _Load) -> None:
    load.states[name] = weakref.WeakValueDictionary(state)
    load.loaded[name, id(table)] = table
    for reference, missing in load.waiting.pop(name, []):
        if (waiting := reference()) is not None:
            load.load_once(waiting, name, state)
        load.missing_keys.remove(missing)
