"""Two towers that retrieve the next film from a user's history. They share one growing table.

The ratings are MovieLens, by GroupLens (grouplens.org).
"""

import numpy as np

import common
import histories
import sparsefluid as fluid
from common import Data
from sparsefluid import layers, metrics

BATCH = 512
WIDTH = 64
RATE = 0.005
TEMPERATURE = 0.1
RETRIEVED = 20


def load(rows: int | None = None) -> Data:
    ratings = histories.ratings_in_order(rows)
    is_held_out = histories.latest_tenth(ratings)
    shares = ratings.movieId.map(ratings.movieId[~is_held_out].value_counts(normalize=True))
    columns: dict[str, common.Array | common.Ragged] = {
        "history": histories.earlier_films(ratings, np.ones(len(ratings), bool)),
        "film": ratings.movieId.to_numpy(),
        "log_share": np.log(shares.to_numpy(np.float32)),
    }
    return Data(columns, is_held_out)


def embed(keys: fluid.Variable) -> fluid.Variable:
    return layers.sparse_embedding(keys, WIDTH, param_attr="films.table")


def build() -> tuple[fluid.Variable, fluid.Variable]:
    """Returns the loss, and for each history the best among the films that are fed."""
    history = layers.data("history", [1], dtype="int64", lod_level=1)
    film = layers.data("film", [1], dtype="int64")
    seen = layers.sequence_pool(embed(history), "average")
    user = layers.l2_normalize(layers.fc(seen, WIDTH), axis=1, epsilon=1e-6)
    item = layers.l2_normalize(embed(film), axis=1, epsilon=1e-6)

    # The batch's other films are the negatives. A popular film is one more often than others,
    # which the log of its share makes up for.
    log_share = layers.data("log_share", [-1])
    loss = layers.mean(
        layers.sampled_softmax(user, item, item, film, film, log_share, log_share, 1 / TEMPERATURE)
    )
    fluid.optimizer.Adam(RATE).minimize(loss)
    return loss, layers.search_top_k(user, item, RETRIEVED, keys=film)[1]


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
    retrieved = retrieve({"history": test["history"], "film": films})
    popular = np.broadcast_to(
        films[np.argsort(-counts, kind="stable")[:RETRIEVED]], retrieved.shape
    )
    relevant = test["film"], np.arange(len(retrieved) + 1)
    for name, metric in (("recall", metrics.recall_at_k), ("NDCG", metrics.ndcg_at_k)):
        ours, theirs = (metric(found, relevant) for found in (retrieved, popular))
        print(f"{name}@{RETRIEVED} {ours:.4f}  baseline {theirs:.4f} (the most popular)")


if __name__ == "__main__":
    main()
