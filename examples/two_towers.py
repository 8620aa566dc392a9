"""Two towers that retrieve the next film from a user's history. They share one growing table.

The ratings are MovieLens, by GroupLens (grouplens.org).
"""

import numpy as np

import common
import histories
import sparsefluid as fluid
from common import Data
from sparsefluid import layers

BATCH = 512
WIDTH = 64
RATE = 0.005
TEMPERATURE = 0.1
RETRIEVED = 20


class InBatchData(Data):
    def take(self, rows: common.Array) -> common.Feed:
        """Each sample's own film is its label, and the batch's other films are its negatives."""
        return super().take(rows) | {"own": np.arange(len(rows))}


def load(rows: int | None = None) -> Data:
    ratings = histories.ratings_in_order(rows)
    is_held_out = histories.latest_tenth(ratings)
    shares = ratings.movieId.map(ratings.movieId[~is_held_out].value_counts(normalize=True))
    columns: dict[str, common.Array | common.Ragged] = {
        "history": histories.earlier_films(ratings, np.ones(len(ratings), bool)),
        "film": ratings.movieId.to_numpy(),
        "log_share": np.log(shares.to_numpy(np.float32)),
    }
    return InBatchData(columns, is_held_out)


def embed(name: str, lod_level: int = 0) -> fluid.Variable:
    keys = layers.data(name, [1], dtype="int64", lod_level=lod_level)
    return layers.sparse_embedding(keys, WIDTH, param_attr="films.table")


def build() -> tuple[fluid.Variable, fluid.Variable]:
    """Returns the loss, and for each history the positions of the best among the films fed."""
    seen, film = layers.sequence_pool(embed("history", 1), "average"), embed("film")
    user = layers.l2_normalize(layers.fc(seen, WIDTH), axis=1, epsilon=1e-6)
    item = layers.l2_normalize(film, axis=1, epsilon=1e-6)
    scores = layers.matmul(user, item, transpose_y=True, alpha=1 / TEMPERATURE)

    # A popular film is a negative more often than others, which this makes up for.
    logits = scores - layers.data("log_share", [-1])
    own = layers.data("own", [1], dtype="int64")
    loss = layers.mean(layers.softmax_with_cross_entropy(logits, own))
    fluid.optimizer.Adam(RATE).minimize(loss)
    return loss, layers.topk(scores, RETRIEVED)[1]


def main() -> None:
    args = common.parser(__doc__, "two_towers", epochs=5).parse_args()
    data, exe = load(args.rows), common.executor(args.device)
    loss, best = build()
    common.train(exe, loss, data, BATCH, args.epochs)

    retrieve, test = (
        common.save_and_load(exe, args.model, ["history", "film"], best),
        data.held_out(),
    )
    films, counts = np.unique(
        data.take(np.flatnonzero(~data.is_held_out))["film"], return_counts=True
    )
    retrieved = films[retrieve({"history": test["history"], "film": films})]
    popular = films[np.argsort(-counts, kind="stable")[:RETRIEVED]]
    ours, theirs = ((f == test["film"][:, None]).any(axis=1).mean() for f in (retrieved, popular))
    print(f"recall@{RETRIEVED} {ours:.4f}  baseline {theirs:.4f} (the most popular)")


if __name__ == "__main__":
    main()
