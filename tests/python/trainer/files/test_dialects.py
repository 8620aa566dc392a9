"""Delimited text: no byte of it is lost, joined or misread in silence."""

import csv
import gzip
import io
import random
from pathlib import Path

import pytest

from ..logs import QUICK, clicks, weights_in, write

pa = pytest.importorskip("pyarrow")
pd = pytest.importorskip("pandas")
trainer = pytest.importorskip("sparsefluid.trainer")

PARTS = [
    "a",
    "b7",
    "007",
    "é",
    "日本",
    " ",
    ",",
    ";",
    "|",
    "\t",
    '"',
    '""',
    "\n",
    "\r\n",
    "\\",
    "'",
]


def cells_in(name, **options):
    from sparsefluid.trainer._reading._files import open_files
    from sparsefluid.trainer._reading._sources import WHOLE, FileOptions, blaming

    [source] = open_files(name, FileOptions(label="y", **options))
    with blaming(name):
        chunks = [parse() for parse in source.parses(range(len(source.names)), WHOLE)]
    rows = [
        list(row)
        for c in chunks
        for row in zip(*(x.to_pylist() for x in c.batch.columns), strict=True)
    ]
    return source.names, rows


def random_table(draw, parts=PARTS):
    names = ["y", *(f"c{i}" for i in range(draw.randint(1, 5)))]
    rows = [
        [str(row), *("".join(draw.choices(parts, k=draw.randint(0, 4))) for _ in names[1:])]
        for row in range(draw.randint(1, 300))
    ]
    return names, rows


def random_file(draw, names, rows):
    """Returns its name, and the options that it needs."""
    import pyarrow.csv

    sep, end = draw.choice(",;|\t^"), draw.choice(["\n", "\r\n"])
    quoting = draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    options = {"sep": sep} if sep == "^" else {}
    match draw.choice(["csv", "escapes", "pandas", "arrow"]):
        case "pandas":
            frame = pd.DataFrame(rows, columns=names)
            text = frame.to_csv(index=False, sep=sep, lineterminator=end, quoting=quoting)
        case "arrow":
            table = pa.table(list(map(list, zip(*rows, strict=True))), names)
            pyarrow.csv.write_csv(
                table, sink := io.BytesIO(), pyarrow.csv.WriteOptions(delimiter=sep)
            )
            text = sink.getvalue().decode()
        case writer:
            rules = {"quoting": quoting}
            if writer == "escapes":
                rules = {"quoting": csv.QUOTE_ALL, "escapechar": "\\", "doublequote": False}
                options["backslash_escapes"] = True
            csv.writer(sink := io.StringIO(), delimiter=sep, lineterminator=end, **rules).writerows(
                [names, *rows]
            )
            text = sink.getvalue()
    text = draw.choice(["", "", f"Clicks, by day{end}{end}"]) + text.removesuffix(
        draw.choice([end, ""])
    )
    options["encoding"] = encoding = draw.choice(["utf-8", "utf-8-sig", "utf-16", "gb18030"])
    if draw.random() < 0.2:
        return write(gzip.compress(text.encode(encoding)), "data.csv.gz"), options
    return write(text.encode(encoding)), options


@pytest.mark.usefixtures("_small_pieces")
def test_what_three_writers_write_is_read_back():
    for seed in range(150):
        draw = random.Random(seed)
        table = random_table(draw)
        name, options = random_file(draw, *table)
        assert cells_in(name, quotes=True, **options) == table, seed


@pytest.mark.usefixtures("_small_pieces")
def test_damage_costs_no_row_in_silence():
    """A file that is read has all its rows, or all up to a cut, which cannot always be told."""
    refused = 0
    for seed in range(600):
        draw = random.Random(seed)
        names, rows = random_table(draw, ["a", "b7", "é", " ", ",", "x"])
        csv.writer(sink := io.StringIO(), lineterminator="\n").writerows([names, *rows])
        text = sink.getvalue().encode()
        at, damage = draw.randrange(text.index(b"\n") + 2, len(text)), seed % 5
        damaged = [
            text[:at],
            text[:at] + b'"' + text[at:],
            text[:at] + bytes(512) + text[at + 512 :],
            text[:at] + text[at:].replace(b"\n", b"", 1),
            gzip.compress(text)[: -draw.randint(1, 20)],
        ][damage]
        try:
            _, read = cells_in(write(damaged, "data.gz" if damage == 4 else "data.csv"))
        except trainer.InputError as error:
            refused += 1
            assert "line " in str(error) or "cut short" in str(error), seed  # noqa: PT017
            continue
        assert damage not in (2, 4), seed
        expected = len(text[:at].splitlines()) - 1 if damage == 0 else len(rows)
        assert len(read) == expected, seed
    assert 300 < refused < 600


def test_a_quote_that_never_closes_is_named_however_far_the_file_goes_on(refusal):
    rows = "1,a\n0,b\n" * 15_000
    for rest in (1, 300):
        write(f'y,u\n{rows}1,"oops\n{rows * rest}')
        assert "line 30002 opens a quote that does not close" in refusal(
            "train", "data.csv", "--label=y"
        )


@pytest.mark.parametrize("suffix", ["zst", "gz", "bz2", "lz4"])
def test_a_compressed_file_must_be_whole(train, refusal, suffix):
    with pa.output_stream(name := f"data.csv.{suffix}") as file:
        file.write(clicks(50_000).encode())
    whole = Path(name).read_bytes()
    assert train(whole, "--label=label", *QUICK, "--epochs=1", name=name)["rows"] == 50_000
    assert "cut short" in refusal("train", write(whole[: len(whole) // 2], name), "--label=label")


def test_a_wrong_checksum_is_noticed(refusal):
    import pyarrow.parquet as pq

    stored = gzip.compress(clicks().encode(), compresslevel=0).replace(b"i3,", b"i4,", 1)
    assert "damaged" in refusal("train", write(stored, "data.gz"), "--label=label")
    table = pa.table({"user": ["ann", "bob"], "y": [0, 1]})
    pq.write_table(table, "data.parquet", compression=None, write_page_checksum=True)
    write(Path("data.parquet").read_bytes().replace(b"ann", b"abe", 1), "data.parquet")
    assert "checksum" in refusal("train", "data.parquet", "--label=y")


@pytest.mark.parametrize(
    ("text", "cell", "options"),
    [
        ('y  u\n1\ta\n0\t"b\n# c"\t\n', "b\n# c", {"sep": "whitespace", "quotes": True}),
        ('y u\n1 a\n y\tu\n0 "b  c"', "b  c", {"sep": "whitespace"}),
        ('y,u\n1,a\n# an open quote,"\n0,b\n', "b", {}),
    ],
)
def test_quotes_comments_and_white_space_do_not_confuse_each_other(text, cell, options):
    assert cells_in(write(text), comment="#", **options) == (["y", "u"], [["1", "a"], ["0", cell]])


def test_text_after_a_closing_quote_is_part_of_the_cell(train):
    assert train('film,y\n"Rocky" 2,1\n"Rocky" 3,0\n', "--label=y")["keys"] == 2


def test_any_codec_can_be_named_and_is_remembered(train, refusal, command):
    text = "shop,y\nKim\u2019s café,1\nKims,0\n"
    assert "line 2 is not UTF-8; name its encoding, as in --encoding cp1252" in refusal(
        "train", write(text.encode("cp1252")), "--label=y"
    )
    train(text.encode("cp1252"), "--label=y", "--encoding=Windows-1252", "--out=saved")
    remembered = command("predict", "saved", "data.csv")[1]
    train(text, "--label=y", "--out=clean")
    assert weights_in("saved") == weights_in("clean")
    assert remembered == command("predict", "clean", "data.csv")[1]
    assert "pass --encoding utf-8" in refusal("predict", "saved", "data.csv")
    assert command("predict", "saved", "data.csv", "--encoding=utf-8")[1] == remembered
    for encoding in ("utf-16-le", "utf-16-be"):
        content = ("\ufeff" * (encoding == "utf-16-be") + text).encode(encoding)
        assert train(content, "--label=y", "--encoding", encoding)["keys"] == 2
        assert "--encoding utf-16" in refusal("train", "data.csv", "--label=y")
    assert train(content, "--label=y", "--encoding=utf-16")["keys"] == 2
    write(text.encode("utf-16-le"))
    assert "is utf-16-le or" in refusal("train", "data.csv", "--label=y", "--encoding=utf-16")
    for wrong in ("klingon", "rot13"):
        assert "is no encoding" in refusal("train", "data.csv", "--label=y", "--encoding", wrong)
    write(b"y,u\n1,a\n0,\x81\n")
    assert "line 3 is not in" in refusal("train", "data.csv", "--label=y", "--encoding=cp1252")


def test_backslashes_before_quotes_need_an_option_that_the_error_names(train, refusal, command):
    write('u,item,y\na,"12\\" record, red",1\nb,"7\\"",0\n')
    assert "--backslash-escapes" in refusal("train", "data.csv", "--label=y")
    assert command("train", "data.csv", "--label=y", "--backslash-escapes", "--out=model")[0] == 0
    _, output, _ = command("predict", "model", "data.csv", "--keep=item")
    assert [row[0] for row in csv.reader(io.StringIO(output))] == ["item", '12" record, red', '7"']


@pytest.mark.parametrize("sep", ["::", "¦", "||", " "])
def test_any_text_can_be_the_separator(train, sep):
    options = "--label=label", *QUICK
    assert train(clicks().replace(",", sep), *options, "--sep", sep) == train(clicks(), *options)


def test_names_mend_a_header_and_stand_in_for_one(train, report, refusal, command):
    write("user,y\n17,a,1\n18,b,0\n")
    assert "give them all with --names" in refusal("train", "data.csv", "--label=y")
    assert report("train", "data.csv", "--label=y", "--names=,user,y", "--out=model")["keys"] == 2
    scores = command("predict", "model", "data.csv")[1]
    assert scores == command("predict", "model", write("user\na\nb\n"))[1]

    job = "train", write(clicks()), "--label=label", *QUICK, "--valid=valid.csv"
    write(clicks(90, seed=1), "valid.csv")
    expected = report(*job)
    write(clicks(90, seed=1).partition("\n")[2], "valid.csv")
    assert "pass --names" in refusal(*job)
    assert report(*job, "--names=user,item,label") == expected
    assert "has 3 columns, but --names has 2" in refusal(*job, "--names=a,label")


def test_a_model_reads_a_file_as_its_training_did(train, command):
    train("0 u0 t0,x\n1 u1 t1,x\n", "--label=0", "--sep= ", "--bags=2:,", "--out=model")
    low, high = map(float, command("predict", "model", "data.csv")[1].split()[1:])
    assert low < 0.5 < high


def test_a_model_trained_without_a_header_does_not_score_one(train, command):
    header, _, rows = clicks().partition("\n")
    train(rows, "--label=2", *QUICK, "--out=model")
    expected = command("predict", "model", "data.csv")[1]
    assert command("predict", "model", write(f"{header}\n{rows}"))[1] == expected
    unlabelled = "".join(line.rpartition(",")[0] + "\n" for line in clicks().split())
    assert command("predict", "model", write(unlabelled))[1] == expected
    assert command("predict", "model", "data.csv", "--header")[1] == expected


def test_long_cells_are_read_up_to_the_limit(train, refusal):
    assert train(f'u,y\n{"x" * 200_000},1\n"{"y," * 1_500_000}",0\n', "--label=y")["keys"] == 2
    for rows in (0, 200):
        write("u,y\n" + "a,1\n" * rows + "x" * (40 << 20) + ",0\n")
        message = refusal("train", "data.csv", "--label=y")
        assert f"line {rows + 2} is longer than the limit of 32 MiB" in message


def test_a_repeated_name_beside_its_own_namespace(train):
    assert train("y,a,a,a#1\n1,x,x,x\n0,x,x,x\n", "--label=y", "--out=model")["keys"] == 3
    assert len(trainer.load("model").predict(pa.table([["x"]] * 3, ["a", "a", "a#1"]))) == 1


@pytest.mark.parametrize(
    ("text", "options", "warning"),
    [
        ('h,y\n"[1, 2, 3]",1\n"[2]",0\n', ["--bags=h:,"], None),
        ("y,u\n1,a,\n0,b,\n", [], None),
        (
            "p,y\n" + "".join(f"{n / 7 + 0.01},{n % 2}\n" for n in range(40)),
            [],
            "name them in --numeric",
        ),
        ("p,y\n" + "".join(f"{n / 7 + 0.01},{n % 2}\n" for n in range(40)), ["--ids=p"], None),
        ("p,y\n" + "".join(f"{n}.0,{n}\n" for n in range(40)), [], None),
    ],
)
def test_what_is_likely_a_mistake_gets_a_warning(command, text, options, warning):
    status, _, messages = command("train", write(text), "--label=y", *options)
    assert (status, messages.count("warning: ")) == (0, bool(warning))
    assert (warning or "") in messages


@pytest.mark.parametrize(
    ("cell", "value"),
    [("2024-03-23", "24/03/24"), ("24/03/23", "2024-03-24"), ("3.4.2024", "2024-03-24")],
)
def test_a_date_without_its_year_first_is_ambiguous(refusal, cell, value):
    write(f"day,u,y\n{cell},a,1\n2024-03-25,b,0\n")
    assert "ambiguous" in refusal("train", "data.csv", "--label=y", f"--valid-after=day={value}")
