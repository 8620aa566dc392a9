"""The command line's options, as types for Typer."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from .._errors import InputError
from .._models._networks import Tiering
from .._reading._recipe import Format
from .._training._auto import DEFAULT_TRIALS
from .._training._loop import MOST_EPOCHS
from .._training._options import RANGES, ModelName, layer_sizes
from .._training._options import Task as TaskName
from .._training._updating._streaming import ROWS_BETWEEN_VERSIONS
from .._using._recommender import MOST_K


def _in(panel: str) -> Any:
    def option(help: str, *names: str, **rules: Any) -> Any:
        return typer.Option(*names, help=help, rich_help_panel=panel, show_default=False, **rules)

    return option


_column, _file, _model, _job = map(_in, ("Columns", "Files", "Model", "Job"))
_retrieval = _in("Retrieval")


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


def _memory_limit(text: str | None) -> str | None:
    try:
        if text is not None:
            Tiering(text).small_table()
    except InputError as error:
        raise typer.BadParameter(str(error)) from None
    return text


def _hidden(text: str | None) -> str | None:
    try:
        layer_sizes("1" if text is None else text)
    except InputError as error:
        raise typer.BadParameter(str(error)) from None
    return text


def _within(name: str) -> dict[str, int | None]:
    return dict(zip(("min", "max"), RANGES[name], strict=True))


Files = Annotated[
    list[str], typer.Argument(help="Files, folders or globs, or - for standard input.")
]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A model's folder.")]

Label = Annotated[
    list[str] | None,
    _column("The column to predict, by name or number from 0. Repeat it for several."),
]
Ids = Annotated[list[str] | None, _column("Columns of ids, as A,B or 1-13. By default, the rest.")]
Numeric = Annotated[list[str] | None, _column("Columns of numbers.")]
Bags = Annotated[
    list[str] | None, _column("A column with several ids in a cell.", metavar="COLUMN:SEPARATOR")
]
Weight = Annotated[list[str] | None, _column("The column that says how much each row counts.")]
Ignore = Annotated[list[str] | None, _column("Columns to leave out.")]
Cross = Annotated[
    list[str] | None, _column("Make a feature of each pair of their values.", metavar="A:B")
]
Task = Annotated[
    TaskName | None, _column("By default, found from the labels. retrieval needs none.")
]
User = Annotated[list[str] | None, _retrieval("The column of those to recommend to.")]
Item = Annotated[list[str] | None, _retrieval("The column of what they bought or played.")]
UserFeatures = Annotated[list[str] | None, _retrieval("Columns that describe the user, as A,B.")]
ItemFeatures = Annotated[list[str] | None, _retrieval("Columns that describe the item, as A,B.")]
Temperature = Annotated[
    float | None, _retrieval("What cosines are divided by; searched for.", callback=_finite)
]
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

FileFormat = Annotated[Format | None, _file("If the files' names do not say it.", "--format")]
Sep = Annotated[
    str | None, _file("The separator, if it is not found; or whitespace, for any run of it.")
]
Encoding = Annotated[str | None, _file("Such as cp1252 or utf-16; utf-8.")]
Header = Annotated[bool | None, _file("Whether the first row holds names.", "--header/--no-header")]
Names = Annotated[
    str | None, _file("The columns' names, as A,B, if a header lacks some or a file has none.")
]
BackslashEscapes = Annotated[
    bool | None,
    _file(r"Whether \" is a quote, between quotes.", "--backslash-escapes/--no-backslash-escapes"),
]
Quotes = Annotated[
    bool | None, _file("Whether double quotes enclose fields.", "--quotes/--no-quotes")
]
Comment = Annotated[str | None, _file("Skip the lines that start with this text, such as '#'.")]
Sheet = Annotated[str | None, _file("The sheet to read, if a spreadsheet has several.")]
Valid = Annotated[list[str] | None, _file("Rows to validate on, in place of a tenth held out.")]
ValidAfter = Annotated[
    list[str] | None,
    _file("Validate on the rows after this number or time.", metavar="COLUMN=VALUE"),
]
AllRows = Annotated[
    bool, _file("Once the settings are chosen, train on the held-out rows too.", "--all-rows")
]
Cache = Annotated[Path | None, _file("Keep the encoded rows in this folder, for later runs.")]
Test = Annotated[list[str] | None, _file("Rows on which only the finished model is measured.")]

Model = Annotated[ModelName | None, _model("By default, fm. auto chooses, and may average.")]
Trials = Annotated[
    int | None,
    _model(f"How many more --model auto may run than fm; {DEFAULT_TRIALS}.", **_within("trials")),
]
Knots = Annotated[
    int | None, _model("Give each number so many rows, and interpolate.", **_within("knots"))
]
NegativeRate = Annotated[
    float | None, _model("Train on this share of the negatives; 1.", callback=_finite)
]
Width = Annotated[
    int | None, _model("Of each id's vector; 16, or in retrieval 128 or 256.", **_within("width"))
]
Hidden = Annotated[
    str | None, _model("The hidden layers of deepfm and dcn; 128,64.", callback=_hidden)
]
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
BatchSize = Annotated[int | None, _model("By default, up to 1,024.", **_within("batch_size"))]
Seed = Annotated[
    int | None, _model("For the held-out rows, weights and shuffling; 0.", **_within("seed"))
]
MinCount = Annotated[
    int | None, _model("Occurrences before an id gets a row.", **_within("min_count"))
]
MaxKeys = Annotated[int | None, _model("Beyond so many ids, some go.", **_within("max_keys"))]
Eviction = Annotated[
    Literal["lru", "lfu"] | None,
    _model("Which go: the least recently used, or the least frequently; lru."),
]
Epochs = Annotated[
    int | None,
    _model(f"By default, while the held-out loss falls, up to {MOST_EPOCHS}.", **_within("epochs")),
]

ModelOut = Annotated[Path | None, _job("The folder to save the model and checkpoints in.")]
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
Publish = Annotated[
    Path | None, _job("Keep a compact model in this folder up to date, for servers.")
]
ReplacePublished = Annotated[
    bool, _job("Publish even if that folder has another model.", "--replace-published")
]
PublishEvery = Annotated[
    int | None,
    _job(
        f"The rows of standard input between versions; {ROWS_BETWEEN_VERSIONS:,}.",
        **_within("publish_every"),
    ),
]
Host = Annotated[str, _job("The address to listen on; 127.0.0.1. There is no authentication.")]
Port = Annotated[int, _job("8000. With 0, any free one.", min=0, max=65535)]
Workers = Annotated[int, _job("How many processes answer; 1.", min=1, max=1024)]
Verify = Annotated[bool, _job("Check all of a compact model's blocks before serving.", "--verify")]
Watch = Annotated[bool, _job("Follow the folder, and serve each new version.", "--watch")]
Overwrite = Annotated[bool, _job("Replace what is in --out.", "--overwrite")]
OverwritePlot = Annotated[bool, _job("Replace the file of --plot.", "--overwrite")]
Resume = Annotated[bool, _job("Go on from the last checkpoint in --out.", "--resume")]
InitFrom = Annotated[Path | None, _job("Start from this model, with its columns and settings.")]
MemoryLimit = Annotated[
    str | None,
    _job(
        "Spill the ids' rows beyond this size, such as 8GB.", metavar="SIZE", callback=_memory_limit
    ),
]
SpillDir = Annotated[Path | None, _job("The folder that they spill to.")]
LogDir = Annotated[Path | None, _job("Write curves for TensorBoard to this folder.")]
Verbatim = Annotated[bool, _job("Put no ' before cells that look like formulas.", "--verbatim")]
Device = Annotated[Literal["cpu", "cuda"], _job("Where to compute; cpu.")]
Json = Annotated[bool, _job("Print the result as one JSON object.", "--json")]
