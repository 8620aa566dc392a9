from pathlib import Path

import pytest

from .logs import QUICK, SHOP, shop, weights_in, write

OPTIONS = *SHOP, *QUICK, "--batch-size=16"
LIMIT = "--memory-limit=20kB"


def test_a_limit_changes_no_weight_and_shows_the_hit_rate(command, report):
    data = write(shop(2000, users=900))
    status, _, messages = command("train", data, *OPTIONS, LIMIT, "--spill-dir=a/spill", "--out=a")
    assert status == 0, messages
    heading, first, *_ = messages[messages.index("epoch ") :].splitlines()
    assert "hit rate" in heading
    assert 0.5 < float(first.split()[-2]) < 0.99
    report("train", data, *OPTIONS, "--out=b")
    assert weights_in("a") == weights_in("b")
    assert Path("a/ids.parquet").read_bytes() == Path("b/ids.parquet").read_bytes()
    assert list(Path("a/spill").iterdir()) == []


@pytest.mark.parametrize("limits", [([LIMIT], []), ([], [LIMIT])])
def test_a_run_resumes_with_another_limit(report, limits):
    data, options = write(shop(2000, users=900)), (*OPTIONS, "--max-keys=400", "--eviction=lfu")
    straight = report("train", data, *options, "--out=a")
    report("train", data, *options, "--epochs=1", *limits[0], "--out=b")
    report("train", data, *options, "--resume", *limits[1], "--out=b")
    assert (straight["keys"], straight["settings"]["eviction"]) == (400, "lfu")
    assert weights_in("a") == weights_in("b")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--memory-limit=1MB", "--spill-dir=data.csv/under"], "cannot write to the spill_dir"),
        (["--spill-dir=spill"], "no effect without --memory-limit"),
        (["--memory-limit=8"], "no room for even one row"),
        (["--memory-limit=1kB"], "with a higher limit"),
    ],
)
def test_mistakes_are_named(refusal, options, message):
    found = refusal("train", write(shop()), *OPTIONS, *options)
    assert (message in found, "added at" in found) == (True, False)


def test_a_limit_that_is_no_size_is_a_mistake_of_usage(command):
    status, _, messages = command("train", write(shop()), *OPTIONS, "--memory-limit=lots")
    assert (status, "--memory-limit" in messages) == (2, True)
