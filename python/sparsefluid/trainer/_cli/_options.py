"""The command line's options, as types for Typer. Those of training come from `Options`."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import typer

from .._errors import InputError
from .._training._options import OPTIONS, flag_of
from .._using._recommender import MOST_K

Command = TypeVar("Command", bound=Callable[..., None])


def _in(panel: str) -> Any:
    def option(help: str, *names: str, **rules: Any) -> Any:
        return typer.Option(*names, help=help, rich_help_panel=panel, show_default=False, **rules)

    return option


_column, _file, _model, _job = map(_in, ("Columns", "Files", "Model", "Job"))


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


Files = Annotated[
    list[str], typer.Argument(help="Files, folders or globs, or - for standard input.")
]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A model's folder.")]

Users = Annotated[
    list[str] | None,
    typer.Argument(help="Files with the user's column, and any features. By default, all users."),
]
Items = Annotated[
    list[str] | None, _file("The only items to choose among. New ones need their features.")
]
K = Annotated[int, _job("How many items for each user; 20.", "-k", min=1, max=MOST_K)]
Importance = Annotated[
    bool, _column("Also give how much the loss rises without each column.", "--importance")
]
Plot = Annotated[
    Path | None, _job("Draw importance, learning curves and calibration to a .png, .svg or .pdf.")
]
Group = Annotated[
    list[str] | None, _column("Also give the mean AUC within each value of this column.")
]
Keep = Annotated[list[str] | None, _column("Columns to copy beside the score, as A,B or 1-13.")]

ScoresOut = Annotated[
    Path | None, _job("A .csv, .tsv or .parquet file. By default, standard output.")
]
ExportOut = Annotated[Path | None, _job("The folder or file to write; vectors, or model.onnx.")]
ExportFormat = Annotated[Literal["vectors", "onnx"], _job("What to write; vectors.", "--format")]
CompactOut = Annotated[Path, _job("The folder to write to.")]
RowType = Annotated[
    Literal["int8", "float16", "float32"] | None,
    _model("Of the ids' rows; int8, or for lr float32."),
]
LeastCount = Annotated[int | None, _model("Keep only the ids that occurred so often.", min=1)]
MostKeys = Annotated[int | None, _model("Keep only so many ids, the most frequent.", min=1)]
Host = Annotated[str, _job("The address to listen on; 127.0.0.1. There is no authentication.")]
Port = Annotated[int, _job("8000. With 0, any free one.", min=0, max=65535)]
Workers = Annotated[int, _job("How many processes answer; 1.", min=1, max=1024)]
Verify = Annotated[bool, _job("Check all of a compact model's blocks before serving.", "--verify")]
OpLibraries = Annotated[
    list[Path] | None, _job("A library of the program's custom ops. It may be repeated.")
]
Watch = Annotated[bool, _job("Follow the folder, and serve each new version.", "--watch")]
Overwrite = Annotated[bool, _job("Replace what is in --out.", "--overwrite")]
OverwritePlot = Annotated[bool, _job("Replace the file of --plot.", "--overwrite")]
Verbatim = Annotated[bool, _job("Put no ' before cells that look like formulas.", "--verbatim")]
Json = Annotated[bool, _job("Print the result as one JSON object.", "--json")]
