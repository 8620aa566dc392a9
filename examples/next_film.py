"""Self-attention that predicts each user's next film, as in SASRec, with no padding.

One growing table both embeds the films that were seen and scores all films. The ratings are
MovieLens, by GroupLens (grouplens.org).
"""

import numpy as np

import common
import histories
import sparsefluid as fluid
from common import Data, Ragged
from sparsefluid import layers, metrics

BATCH = 16
WIDTH = 64
LONGEST = 50
RETRIEVED = 20
DROPOUT = 0.3
RATE = 0.003


def load(rows: int | None = None) -> Data:
    """A sample is a stretch of one user's films, each with the film that came next.

    The training ratings are cut into stretches. Each held-out rating ends a stretch of its own.
    """
    ratings = histories.ratings_in_order(rows)
    films, users = ratings.movieId.to_numpy(), ratings.userId.to_numpy()
    is_latest = histories.latest_tenth(ratings)
    firsts = np.searchsorted(users, users)
    steps = np.arange(len(users)) - firsts
    is_cut = (steps % LONGEST == 0) | np.roll(is_latest, -1)
    ends = np.flatnonzero((steps > 0) & (is_cut | is_latest))
    starts = np.maximum(ends - LONGEST, firsts[ends])
    columns = {"seen": Ragged(films, starts, ends), "next": Ragged(films[1:], starts, ends)}
    return Data(columns, is_latest[ends])


def transformer_block(x: fluid.Variable, dropout: float) -> fluid.Variable:
    q, k, v = layers.split(layers.fc(layers.layer_norm(x), 3 * WIDTH), 3)
    x += layers.dropout(layers.fc(layers.attention(q, k, v, heads=2, causal=True), WIDTH), dropout)
    hidden = layers.fc(layers.layer_norm(x), WIDTH, act="relu")
    return x + layers.dropout(layers.fc(hidden, WIDTH), dropout)


def tastes_after(seen: fluid.Variable, dropout: float = DROPOUT) -> fluid.Variable:
    """A vector for each film that was seen, made from it and the films before it."""
    rows = layers.sparse_embedding(seen, WIDTH, param_attr="films")
    return layers.layer_norm(transformer_block(layers.dropout(rows * WIDTH**0.5, dropout), dropout))


def build() -> tuple[fluid.Variable, fluid.Variable]:
    """Returns the loss, and the best films to follow each stretch."""
    seen, following = (
        layers.data(name, [1], dtype="int64", lod_level=1) for name in ("seen", "next")
    )
    tastes = tastes_after(seen)
    films = fluid.default_main_program().global_block().var("films")

    loss = layers.mean(layers.tied_softmax_loss(tastes, films, following))
    fluid.optimizer.Adam(RATE).minimize(loss)
    latest = layers.sequence_last_step(tastes)
    return loss, layers.search_top_k(latest, films, RETRIEVED, exclude=seen)[1]


def main() -> None:
    args = common.parser(__doc__, "next_film", epochs=8).parse_args()
    data, exe = load(args.rows), common.executor(args.device)
    loss, best = build()
    common.train(exe, loss, data, BATCH, args.epochs)

    test = data.held_out()
    retrieved = common.save_and_load(exe, args.model, ["seen"], best)(test)
    following, offsets = test["next"]
    relevant = following[offsets[1:] - 1], np.arange(len(offsets))
    trained_on, _ = data.take(np.flatnonzero(~data.is_held_out))["next"]
    popular = np.argsort(-np.bincount(trained_on), kind="stable")[:RETRIEVED]
    ours, theirs = (
        metrics.recall_at_k(found, relevant)
        for found in (retrieved, np.broadcast_to(popular, retrieved.shape))
    )
    print(f"recall@{RETRIEVED} {ours:.4f}  baseline {theirs:.4f} (the most popular)")


if __name__ == "__main__":
    main()
