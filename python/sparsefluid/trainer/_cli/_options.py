"""The command line's options, as types for Typer."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from .._errors import InputError
from .._models._networks import Tiering
from .._training._loop import MOST_EPOCHS

_MOST_WIDTH, _MOST_HIDDEN, _MOST_LAYERS, _MOST_BATCH = 1024, 8192, 16, 1 << 20


def _in(panel: str) -> Any:
    def option(help: str, *names: str, **rules: Any) -> Any:
        return typer.Option(*names, help=help, rich_help_panel=panel, show_default=False, **rules)

    return option


_column, _file, _model, _job = map(_in, ("Columns", "Files", "Model", "Job"))


def _finite(value: float | None) -> float | None:
    if value is not None and not math.isfinite(value):
        raise typer.BadParameter("it must be a number")
    return value


def only(name: str, values: list[str] | None) -> str | None:
    """For an option that names one column. Were the last to win, the others would be features."""
    given = list(dict.fromkeys(values or ()))
    if len(given) > 1:
        raise InputError(f"{name} takes one column, but was given {given[0]!r} and {given[1]!r}")
    return given[0] if given else None


def tiering(memory_limit: str | None, spill_dir: Path | None) -> Tiering:
    if spill_dir and memory_limit is None:
        raise InputError("--spill-dir has no effect without --memory-limit")
    given = Tiering(memory_limit, spill_dir)
    try:
        given.try_out()
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--memory-limit") from None
    return given


def sizes(text: str) -> list[int]:
    parts = [int(part) if part.strip().isdecimal() else 0 for part in text.split(",")]
    if len(parts) > _MOST_LAYERS or not all(0 < size <= _MOST_HIDDEN for size in parts):
        rule = f"up to {_MOST_LAYERS} sizes from 1 to {_MOST_HIDDEN}, as in 128,64"
        raise typer.BadParameter(f"it takes {rule}", param_hint="--hidden")
    return parts


Files = Annotated[
    list[Path], typer.Argument(help="Parquet or delimited text, compressed or not, or a glob.")
]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The --out of a training run.")]

Label = Annotated[list[str] | None, _column("The column to predict, by name or number from 0.")]
Ids = Annotated[list[str] | None, _column("Columns of ids, as A,B or 1-13. By default, the rest.")]
Numeric = Annotated[list[str] | None, _column("Columns of numbers.")]
Bags = Annotated[
    list[str] | None, _column("A column with several ids in a cell.", metavar="COLUMN:SEPARATOR")
]
Weight = Annotated[list[str] | None, _column("The column that says how much each row counts.")]
Ignore = Annotated[list[str] | None, _column("Columns to leave out.")]
Task = Annotated[
    Literal["classification", "regression"] | None, _column("By default, found from the labels.")
]
Group = Annotated[
    list[str] | None, _column("Also give the mean AUC within each value of this column.")
]
Keep = Annotated[list[str] | None, _column("Columns to copy beside the score, as A,B or 1-13.")]

Sep = Annotated[str | None, _file("The separator, if it is not found.")]
Encoding = Annotated[str, _file("utf-8, the default, or utf-16 or latin-1.")]
Header = Annotated[bool | None, _file("Whether the first row holds names.", "--header/--no-header")]
Quotes = Annotated[bool, _file("Whether double quotes enclose fields.", "--quotes/--no-quotes")]
Valid = Annotated[list[Path] | None, _file("Rows to validate on, in place of a tenth held out.")]
ValidAfter = Annotated[
    list[str] | None,
    _file("Validate on the rows after this number or time.", metavar="COLUMN=VALUE"),
]
Test = Annotated[list[Path] | None, _file("Rows on which only the finished model is measured.")]

Model = Annotated[Literal["lr", "fm", "deepfm", "dcn"] | None, _model("By default, fm.")]
Width = Annotated[int | None, _model("Of each id's vector; 16.", min=1, max=_MOST_WIDTH)]
Hidden = Annotated[str | None, _model("The hidden layers of deepfm and dcn; 128,64.")]
Optimizer = Annotated[
    Literal["adagrad", "rowwise-adagrad", "adam", "ftrl", "sgd"] | None,
    _model("For the ids' rows; adagrad."),
]
Precision = Annotated[
    Literal["float32", "tf32", "bfloat16"] | None,
    _model("Of the dense layers' products while they train; float32."),
]
Rate = Annotated[
    float | None,
    _model("By default, searched for.", "--rate", "--learning-rate", min=0, callback=_finite),
]
L2 = Annotated[
    float | None, _model("The penalty on rows; searched for.", "--l2", min=0, callback=_finite)
]
BatchSize = Annotated[int | None, _model("By default, up to 1,024.", min=1, max=_MOST_BATCH)]
Seed = Annotated[
    int | None, _model("For the held-out rows, weights and shuffling; 0.", min=0, max=2**31 - 1)
]
MinCount = Annotated[int | None, _model("Occurrences before an id gets a row.", min=1, max=65535)]
MaxKeys = Annotated[int | None, _model("Beyond so many ids, some go.", min=1, max=2**32 - 1)]
Eviction = Annotated[
    Literal["lru", "lfu"] | None,
    _model("Which go: the least recently used, or the least frequently; lru."),
]
Epochs = Annotated[
    int | None, _model(f"By default, while the held-out loss falls, up to {MOST_EPOCHS}.", min=1)
]

ModelOut = Annotated[Path | None, _job("The folder to save the model and checkpoints in.")]
ScoresOut = Annotated[
    Path | None, _job("A .csv, .tsv or .parquet file. By default, standard output.")
]
VectorsOut = Annotated[Path, _job("The folder to write to; vectors.")]
Overwrite = Annotated[bool, _job("Replace what is in --out.", "--overwrite")]
Resume = Annotated[bool, _job("Go on from the last checkpoint in --out.", "--resume")]
InitFrom = Annotated[Path | None, _job("Start from this model, with its columns and settings.")]
MemoryLimit = Annotated[
    str | None, _job("Spill the ids' rows beyond this size, such as 8GB.", metavar="SIZE")
]
SpillDir = Annotated[Path | None, _job("The folder that they spill to.")]
LogDir = Annotated[Path | None, _job("Write curves for TensorBoard to this folder.")]
Verbatim = Annotated[bool, _job("Put no ' before cells that look like formulas.", "--verbatim")]
Device = Annotated[Literal["cpu", "cuda"], _job("Where to compute; cpu.")]
Json = Annotated[bool, _job("Print the result as one JSON object.", "--json")]
