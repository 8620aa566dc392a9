import gzip
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sparsefluid as fluid

from ..logs import QUICK, SHOP, clicks, shop, weights_in, write

MESSY = Path(__file__).parents[5] / "shared/data/messy"

SAME_DATA = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "padding": lambda text: text.replace(",", " , "),
    "quotes": lambda text: '"' + text.replace(",", '","').replace("\n", '"\n"')[:-1],
    "blank lines": lambda text: text.replace("\n", "\n\n", 5) + ",,\n\n",
    "mixed line ends": lambda text: text.replace("\n", "\r\n", 300),
    "a line of spaces": lambda text: text.replace("\n", "\n  \n", 2),
    "header case": lambda text: text.replace("user,item", "User,ITEM"),
    "column order": lambda text: re.sub(r"(?m)^(\w+),(\w+)", r"\2,\1", text),
    "title": lambda text: "March export\n\n" + text,
    "title with a comma": lambda text: "Clicks, March 2024\n" + text,
    "padded title": lambda text: "March export,,\n,,\n" + text,
    "true and false": lambda text: text.replace(",1\n", ",TRUE\n").replace(",0\n", ",false\n"),
    "yes and no": lambda text: text.replace(",1\n", ",Yes\n").replace(",0\n", ",no\n"),
    "carriage returns": lambda text: text.replace("\n", "\r"),
    "spaces before quotes": lambda text: re.sub(r",(i\w+)", r', "\1"', text),
    "a separator after each row": lambda text: re.sub(r"(\d)\n", r"\1,\n", text),
    "signs": lambda text: text.replace(",0\n", ",-1\n"),
    "floats": lambda text: text.replace("\n3,", "\n3.0,", 9).replace(",1\n", ",1.0\n"),
    "index": lambda text: "".join(
        f"{i or ''},{line}" for i, line in enumerate(text.splitlines(keepends=True))
    ),
}


@pytest.mark.parametrize("form", SAME_DATA)
def test_a_file_as_people_save_it_gives_the_clean_files_model(train, form):
    saved = train(SAME_DATA[form](clicks()), "--label=LABEL", *QUICK, "--out=saved")
    assert saved == train(clicks(), "--label=label", *QUICK, "--out=clean")
    assert weights_in("saved") == weights_in("clean")


def test_other_containers_give_the_same_result(train):
    text, options = shop(), (*SHOP, *QUICK)
    clean = train(text, *options)
    frame = pd.read_csv("data.csv").astype({"user": float})
    frame.assign(tags=frame["tags"].str.split("|")).to_parquet("made")
    assert train(Path("made").read_bytes(), *options, name="part-0") == clean
    assert train(gzip.compress(text.encode()), *options, name="data.csv.gz") == clean
    assert train(text.encode("utf-16"), *options, "--encoding=utf-16") == clean
    assert train(text.replace(",", "::"), *options, "--sep=::") == clean
    assert train(text.replace(",", ";").replace(".", ","), *options) == clean
    assert train(text, *options, name="it's [a] da*a?'); --.parquet") == clean


@pytest.mark.usefixtures("_small_pieces")
def test_several_files_are_one(train, report):
    header, *lines = shop().splitlines()
    write("\n".join([header, *lines[:333]]), "day1.csv")
    write(
        "\n".join("\t".join(line.split(",")[::-1]) for line in [header, *lines[333:]]), "day2.tsv"
    )
    whole = train(shop(), *SHOP, *QUICK)
    assert report("train", "day1.csv", "day2.tsv", *SHOP, *QUICK) == whole
    assert report("train", "day?.*", *SHOP, *QUICK) == whole


def test_untidy_lines_far_into_a_file_lose_and_repeat_no_row():
    from sparsefluid.trainer import batches

    lines = [f"{row},{'x' * 40}" for row in range(900_000)]
    write("\n".join(["n,padding", "", *lines[:-9], "  ", *lines[-9:]]))
    feeds = batches("data.csv", numeric="n", ignore="padding", shuffle=False, batch_size=1 << 16)
    np.testing.assert_equal(np.concatenate([feed["n"][:, 0] for feed in feeds]), range(900_000))


@pytest.mark.parametrize(
    ("content", "options", "rows", "keys"),
    [
        ("u,y\n007,1\n7,0\n7.0,1\n,0\n", ["--label=y"], 4, 2),
        (f"u,y\n{2**64 - 1},1\n{2**64 - 2},0\n{2**53},1\n{2**53 + 1},0\n", ["--label=y"], 4, 4),
        ("a,b,y\nx,x,1\nx,x,2.5\n", ["--label=y"], 2, 2),
        ("a,a,y\nx,x,1\nx,x,0\n", ["--label=y"], 2, 2),
        ("a,b,y\nx,z,1\nx,w,0\n", ["--label=y", "--ids=a"], 2, 1),
        ("1,,\n0,a,b\n1,a,c\n", ["--label=0"], 3, 3),
        ("u,y\nSão Paulo,1\nSão Paulo\xa0,0\n", ["--label=y"], 2, 1),
        ("0,1\n1,a\n0,b\n", ["--label=0", "--header"], 2, 2),
        ("u;y\na;4,5\nb;1,125\n", ["--label=y"], 2, 2),
        ('"u""; DROP TABLE x",[b]y\n\',1\n"a\nb",0\n', ["--label=[b]y"], 2, 2),
        ("u\ty\nMálaga\t1\nKöln\t0\n".encode("latin-1"), ["--label=y", "--encoding=latin-1"], 2, 2),
    ],
)
def test_rows_and_keys_are_counted_once(train, content, options, rows, keys):
    found = train(content, *options)
    assert (found["rows"], found["keys"], found["valid"]) == (rows, keys, None)


@pytest.mark.parametrize(
    ("options", "roles"),
    [
        ([], "id       'a', 'B', 'x,y', '1-2', 'k:v'"),
        (["--ids=b", "--ids=x,y"], "id       'B', 'x,y'\nignored  'a', '1-2', 'k:v'"),
        (["--ids=0-2", "--ignore=1"], "id       'a', 'x,y'"),
        (["--numeric=1-2"], "number   '1-2'"),
        (["--bags=k:v::"], "bag      'k:v' split at ':'"),
        (["--bags=a:::"], "bag      'a' split at '::'"),
        (["--task=regression"], "task     regression"),
    ],
)
def test_what_was_understood_is_printed(command, options, roles):
    write('a,B,"x,y",1-2,k:v,y\n1,1,1,1,1,1\n2,2,2,2,2,0\n')
    status, _, messages = command("train", "data.csv", "--label=y", *options)
    assert (status, roles in messages, "too few to hold any out" in messages) == (0, True, True)


@pytest.mark.parametrize(
    ("content", "label", "message"),
    [
        ("", "y", "is empty"),
        ("u,y\n", "y", "no rows of data"),
        ("\ufeff\n\n", "y", "is empty"),
        ("a,NA\nb,1\nc,0\n", "1", "data row 1 of data.csv is 'NA'"),
        ("u,y\na,1\nb,0\n", "click", "no column 'click'; the columns are ['u', 'y']"),
        ("u,y\na,1\nb,1\n", "y", "'y' is 1 in every row"),
        ("u,y\na,1\nb,0\nc,maybe\n", "y", "'y' in data row 3 of data.csv is 'maybe'"),
        ("u,y\na,1\nb,\n", "y", "data row 2 of data.csv is missing"),
        ("u,y\na,1\nb,inf\n", "y", "data row 2 of data.csv is 'inf'"),
        ("u;y\na;1,250\nb;7\n", "y", "decimals or thousands"),
        ("u,i,y\na,a,1\nb,b,0\nc,c\nd,d,1\n", "y", "line 4"),
        ("u,i,y\na,a,1\nb,b,0\nc,c,1,x\nd,d,1,y\ne,e,0,z\n", "2", "line 4"),
        ('y,u\n1,a\n0,"b\n1,c\n0,d\n', "y", "line 3"),
        ("0,1,2\na,b,1\nc,d,0\n", "2", "--header or --no-header"),
        ("u,y\na,true\nb,2\nc,false\n", "y", "row 2 of data.csv is '2', but in other rows true"),
        ("u,y\na,1e200\nb,0\n", "y", "exceeds the limit"),
        ("1::10::4\n2::11::3\n", "2", "--sep"),
        ("u\ty\nMálaga\t1\n".encode("latin-1"), "y", "--encoding"),
    ],
)
def test_a_bad_file_gets_one_clear_line(refusal, content, label, message):
    assert message in refusal("train", write(content), "--label", label)


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["1", "dear"], ["--numeric=x"], "number 'x' in data row 2 of data.csv is 'dear'"),
        (["1.5", "1,250"], ["--numeric=x"], "is '1,250', which could have decimals or thousands"),
        (["1,5", "1.250"], ["--numeric=x"], "is '1.250', which could have decimals or thousands"),
        (["1", "-1"], ["--weight=x"], "cannot be negative"),
        (["1", ""], ["--weight=x"], "weight 'x' in data row 2 of data.csv is missing"),
        (["0", "0"], ["--weight=x"], "is 0 in every row"),
        (["1", "2"], ["--ids=y"], "cannot be both label and id"),
        (["1", "2"], ["--ids=1-7"], "no range of the columns 0-2"),
        (["1", "2"], ["--bags=x"], "COLUMN:SEPARATOR"),
        (["1", "2"], ["--ignore=u,x"], "no column is left"),
        (["1", "soon"], ["--valid-after=x=1"], "is 'soon', not a number"),
        (["1", "2"], ["--valid-after=x=2"], "holds out no row"),
        (["1", "2"], ["--valid-after=x=0"], "holds out every row"),
        (["1", "2"], ["--valid-after=x"], "COLUMN=VALUE"),
        (["1", "2"], ["--test=absent*"], "there is no file absent*"),
        (["1", "2"], ["--valid=/dev/null"], "is a pipe or a device"),
        (["1", "2"], ["--resume"], "needs the --out"),
    ],
)
def test_a_bad_column_gets_one_clear_line(refusal, cells, options, message):
    write("u;x;y\na;{};1\nb;{};0\n".format(*cells))
    assert message in refusal("train", "data.csv", "--label=y", *options)


def test_a_guess_that_could_misread_a_file_is_not_made(report):
    from sparsefluid.trainer import InputError, batches

    write("a|b|c,1\nd|e|f,0\n")
    assert report("train", "data.csv", "--label=1", "--bags=0:|")["keys"] == 6
    with pytest.raises(InputError, match="header=True or header=False"):
        batches("data.csv", ids="0-1")


def test_control_characters_do_not_reach_the_terminal(refusal):
    message = refusal("train", write("u,y\na,1\n[red]\x1b[2J\nb,0\n", "\x1b[1m.csv"), "--label=y")
    assert ("\x1b" in message, r"[red]\x1b[2J" in message) == (False, True)


@pytest.mark.skipif(not MESSY.exists(), reason="the messy files are not beside the checkout")
@pytest.mark.parametrize(
    ("file", "options", "expected"),
    [
        ("excel_export.csv", "--label clicked --numeric price", 3 + 2 + 2),
        ("wide_ids.csv", "--label label", 4 + 3),
        ("pandas_floats.csv", "--label clicked", 2 + 2),
        ("double_colon.dat", "--label 2 --ids 0,1 --sep ::", 2 + 3),
        ("double_colon.dat", "--label 2 --ids 0,1", "--sep ::"),
        ("bags.csv", "--label rating --bags genres:| --bags history:^", 3 + 3 + 3 + 3),
        ("latin1.tsv", "--label label --encoding latin-1", 4 + 3),
        ("latin1.tsv", "--label label", "--encoding cp1252"),
        ("ragged.csv", "--label label", "line 4"),
        ("bad_label.csv", "--label label", "'label' in data row 3 of .* is 'maybe'"),
        ("wider_later.csv", "--label 2", "line 4"),
    ],
)
def test_messy_files(report, refusal, file, options, expected):
    arguments = ("train", MESSY / file, *options.split())
    if isinstance(expected, str):
        assert re.search(expected, refusal(*arguments))
    else:
        found = report(*arguments)
        assert (found["rows"], found["keys"]) == (4, expected)


def test_batches_are_feeds_by_column():
    from sparsefluid.trainer import batches

    write("User;Tags;Price;y\n007;a|b;1,5;1\n;;;-1\n7.0;b;2,25;1\n")
    [feed] = batches(
        "data.csv", label="y", numeric=2, bags={"tags": "|"}, shuffle=False, missing=-9
    )
    expected = {
        "User": (fluid.hash_keys("user", ["007", "7"]), [0, 1, 1, 2]),
        "Tags": (fluid.hash_keys("tags", ["a", "b", "b"]), [0, 2, 2, 3]),
        "Price": [[1.5], [-9], [2.25]],
        "y": [[1], [0], [1]],
    }
    np.testing.assert_equal(feed, expected)


@pytest.mark.usefixtures("_small_pieces")
def test_each_epoch_has_every_row_once_in_a_seeded_order():
    from sparsefluid.trainer import batches

    write("n,twice\n" + "".join(f"{n},{n}|{n}\n" for n in range(5000)))

    def order(seed):
        feeds = list(
            batches("data.csv", numeric="n", bags={1: "|"}, batch_size=64, epochs=2, seed=seed)
        )
        assert [len(feed["n"]) for feed in feeds] == ([64] * 78 + [8]) * 2
        numbers = np.concatenate([feed["n"][:, 0] for feed in feeds]).astype(int)
        keys = np.concatenate([feed["twice"][0] for feed in feeds])
        np.testing.assert_equal(keys, fluid.hash_keys("twice", numbers.repeat(2)))
        return numbers.reshape(2, -1).tolist()

    first, second = order(1)
    assert sorted(first) == sorted(second) == list(range(5000))
    assert first != second
    assert order(1) == [first, second] != order(2)
    assert np.ptp(first[:64]) > 500


def test_rows_above_the_header_are_no_title(train, refusal):
    write("1,i1,0\n2,i1,1\n" + clicks(), "sorted.csv")
    train(clicks(), "--label=label", *QUICK, "--out=model")
    for job in (("train", "sorted.csv", "--label=label"), ("predict", "model", "sorted.csv")):
        assert "line 1 seems to be a row, but the header is in line 3" in refusal(*job)
