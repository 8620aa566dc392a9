"""Attention over a history, as in DIN: the candidate film decides which earlier ones matter.

It predicts a rating of four or more, in MovieLens, by GroupLens (grouplens.org).
"""

import numpy as np

import common
import histories
import sparsefluid as fluid
from common import Data
from sparsefluid import layers

BATCH = 256
WIDTH = 16


def load(rows: int | None = None) -> Data:
    ratings = histories.ratings_in_order(rows)
    liked = np.asarray(ratings.rating >= 4)
    columns: dict[str, common.Array | common.Ragged] = {
        "history": histories.earlier_films(ratings, liked),
        "film": ratings.movieId.to_numpy(),
        "user": ratings.userId.to_numpy(),
        "label": liked.astype(np.float32),
    }
    return Data(columns, histories.latest_tenth(ratings))


def embed(name: str, table: str, lod_level: int = 0) -> fluid.Variable:
    keys = layers.data(name, [1], dtype="int64", lod_level=lod_level)
    attr = fluid.ParamAttr(table, regularizer=fluid.regularizer.L2Decay(0.002))
    return layers.sparse_embedding(keys, WIDTH, param_attr=attr)


def build() -> tuple[fluid.Variable, fluid.Variable]:
    """Returns the loss and the chance that the user likes the film."""
    seen, film = embed("history", "films", 1), embed("film", "films")
    beside = layers.sequence_expand(film, seen)
    pairs = layers.concat([seen, beside, seen - beside, seen * beside], 1)
    relevance = layers.fc(layers.fc(pairs, 32, act="tanh"), 1, bias_attr=False)
    interest = layers.sequence_pool(seen, "sum", weights=layers.sequence_softmax(relevance))

    features = layers.concat([interest, film, interest * film, embed("user", "users")], 1)
    logit = layers.fc(layers.layer_norm(layers.fc(features, 64), act="relu"), 1)
    loss = layers.mean(layers.sigmoid_cross_entropy_with_logits(logit, layers.data("label", [1])))

    rate = layers.linear_lr_warmup(layers.exponential_decay(0.003, 400, 0.5), 20, 0.0, 0.003)
    clip = fluid.clip.GradientClipByGlobalNorm(1.0)
    fluid.optimizer.Adam(rate, grad_clip=clip).minimize(loss)
    return loss, layers.sigmoid(logit)


def main() -> None:
    args = common.parser(__doc__, "attention", epochs=2).parse_args()
    data, exe = load(args.rows), common.executor(args.device)
    loss, chance = build()
    common.train(exe, loss, data, BATCH, args.epochs)

    predict = common.save_and_load(exe, args.model, ["history", "film", "user"], chance)
    auc, test = fluid.metrics.Auc(), data.held_out()
    auc.update(predict(test), test["label"])
    print(f"AUC {auc.eval():.4f}  baseline 0.5 (chance)")


if __name__ == "__main__":
    main()
