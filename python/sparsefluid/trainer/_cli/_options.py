"""Declares options to Typer: a command's own, and those that it takes from `Options`."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, Literal, TypeVar

import typer

from .._errors import InputError
from .._training._options import OPTIONS, flag_of

Command = TypeVar("Command", bound=Callable[..., None])


def _in(panel: str) -> Any:
    def option(help: str, *names: str, **rules: Any) -> Any:
        return typer.Option(*names, help=help, rich_help_panel=panel, show_default=False, **rules)

    return option


for_columns, for_files, for_model, for_job = map(_in, ("Columns", "Files", "Model", "Job"))


def only(name: str, values: list[str] | None) -> str | None:
    """Returns an option's one column. If the last of several won, the rest would be features."""
    given = list(dict.fromkeys(values or ()))
    if len(given) > 1:
        raise InputError(f"{name} takes one column, but was given {given[0]!r} and {given[1]!r}")
    return given[0] if given else None


def taking(*names: str) -> Callable[[Command], Command]:
    """Gives a command these options of training, before its own keyword-only parameters.

    They reach it through its last parameter, which must take any keyword.
    """

    def add(command: Any) -> Any:
        *own, _ = inspect.signature(command).parameters.values()
        parameters = sorted([*map(_parameter, names), *own], key=lambda it: it.kind)
        command.__signature__ = inspect.Signature(parameters)
        command.__annotations__ = {it.name: it.annotation for it in parameters}
        return command

    return add


def _parameter(name: str) -> inspect.Parameter:
    declared, flag = OPTIONS[name], flag_of(name)

    def checked(value: Any) -> Any:
        try:
            if declared.parse and value is not None:
                declared.parse(value)
        except InputError as error:
            raise typer.BadParameter(str(error)) from None
        return value

    if declared.kind is bool and declared.default is None:
        flag += f"/--no-{flag.removeprefix('--')}"
    limits = declared.limits if declared.kind is int else None  # The help shows those.
    rules = dict(zip(("min", "max"), limits or (), strict=False))
    option = _in(declared.panel)(
        declared.help,
        *declared.flags or [flag],
        metavar=declared.metavar,
        callback=checked,
        **rules,
    )
    kind: Any = Literal[declared.choices] if declared.choices else declared.kind
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=declared.default,
        annotation=Annotated[kind | None, option],
    )
