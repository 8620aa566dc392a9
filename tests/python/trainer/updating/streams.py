"""A log whose rows each have an id of their own, so that a model shows which it has learnt."""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

import sparsefluid as fluid
from sparsefluid import trainer

HEADER = "row,user,label\n"
FIRST_ROWS = 200
OPTIONS = ("--label=label", "--model=lr", "--rate=0.1", "--l2=0", "--batch-size=50")


def lines(begin, end):
    random = np.random.default_rng(0)
    users, noise = random.integers(0, 1000, (end, 2)).T
    labels = (noise < 200 + 600 * (users % 2)).astype(int)
    return [f"r{row},u{users[row] % 10},{labels[row]}\n" for row in range(begin, end)]


def log(begin, end):
    return HEADER + "".join(lines(begin, end))


def shorten_the_waits(patch):
    for name, value in {
        "_streams._run._FIRST_ROWS": FIRST_ROWS,
        "_streams._run._FIRST_ROWS_WITH_A_MODEL": FIRST_ROWS,
        "_streams._streaming._FIRST_PAUSE": 0,
        "_training._live._PAUSES": (0, 0),
        "_reading._formats._text_files._BYTES_IN_A_BLOCK": 4000,
    }.items():
        patch.setattr(f"sparsefluid.trainer.{name}", value)


def counts_in(folder):
    """Returns how often the model in --out has learnt each row, by the row's number."""
    ids = pq.read_table(Path(folder, "ids.parquet")).to_pylist()
    return {int(it["id"][1:]): it["count"] for it in ids if it["namespace"] == "row"}


def rows_served_by(folder, most):
    """Returns the numbers of the rows whose ids change the model's score."""
    try:
        model = trainer.load(folder)
    except (trainer.InputError, fluid.Error) as error:
        if "holds no" not in str(error):
            raise
        return []
    ids = [f"r{row}" for row in range(most)]
    *scores, unknown = model.predict({"row": [*ids, "new"], "user": ["u1"] * (most + 1)})
    return np.flatnonzero(np.array(scores) != unknown).tolist()
