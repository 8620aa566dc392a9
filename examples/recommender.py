"""Fluid's recommender system: a user's vector and a film's, whose cosine predicts the rating.

The ratings are MovieLens, by GroupLens (grouplens.org).
"""

import numpy as np

import common
import sparsefluid as fluid
from common import Data, Ragged
from sparsefluid import layers

BATCH = 256
WIDTH = 32
HIDDEN = 200
RATE = 0.002
TABLE_RATE = 0.05


def load(rows: int | None = None) -> Data:
    ratings = common.dataset("dslabs", "movielens", rows).fillna({"title": "", "year": 0})
    columns: dict[str, common.Array | Ragged] = {
        "user": ratings.userId.to_numpy(),
        "rated_in": ratings.timestamp.to_numpy() // (365 * 86400),
        "film": ratings.movieId.to_numpy(),
        "made_in": ratings.year.to_numpy(np.int64) // 5,
        "genres": Ragged.of("genre", (genres.split("|") for genres in ratings.genres)),
        "title": Ragged.of("word", map(common.words_of, ratings.title)),
        "rating": ratings.rating.to_numpy(np.float32),
    }
    return Data(columns, common.random_tenth(len(ratings)))


def embed(name: str, lod_level: int = 0) -> fluid.Variable:
    keys = layers.data(name, [1], dtype="int64", lod_level=lod_level)
    return layers.sparse_embedding(keys, WIDTH, param_attr=f"{name}.table")


def build() -> tuple[fluid.Variable, fluid.Variable]:
    """Returns the loss and the predicted rating."""
    user = [embed("user"), embed("rated_in")]
    film = [
        embed("film"),
        embed("made_in"),
        layers.sequence_pool(embed("genres", 1), "sum"),
        fluid.nets.sequence_conv_pool(embed("title", 1), WIDTH, 3, act="tanh", pool_type="sum"),
    ]
    vectors = [layers.fc(layers.concat(side, 1), HIDDEN, act="tanh") for side in (user, film)]
    predicted = 5 * layers.cos_sim(*vectors)
    loss = layers.mean(layers.square_error_cost(predicted, layers.data("rating", [1])))

    parameters = fluid.default_main_program().all_parameters()
    tables = [parameter for parameter in parameters if parameter.name.endswith(".table")]
    fluid.optimizer.Adagrad(TABLE_RATE).minimize(loss, parameter_list=tables)
    fluid.optimizer.Adam(RATE).minimize(loss, no_grad_set=tables)
    return loss, predicted


def main() -> None:
    args = common.parser(__doc__, "recommender", epochs=3).parse_args()
    data, exe = load(args.rows), common.executor(args.device)
    loss, predicted = build()
    common.train(exe, loss, data, BATCH, args.epochs)

    feeds = [name for name in data.columns if name != "rating"]
    predict, test = common.save_and_load(exe, args.model, feeds, predicted), data.held_out()
    error = fluid.metrics.RMSE()
    error.update(predict(test), test["rating"])
    print(f"RMSE {error.eval():.4f}  baseline {test['rating'].std():.4f} (the mean rating)")


if __name__ == "__main__":
    main()
