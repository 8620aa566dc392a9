"""Tells great reviews from the rest, with a bag of words or a convolution over the words.

The reviews are from Amazon's fine foods, gathered by J. McAuley and J. Leskovec.
"""

import numpy as np

import common
import sparsefluid as fluid
from common import Data, Ragged
from sparsefluid import layers

BATCH = 32
WIDTH = 32


def load(rows: int | None = None) -> Data:
    reviews = common.dataset("modeldata", "training_data", rows)
    words = Ragged.of("word", map(common.words_of, reviews.review))
    labels = np.asarray(reviews.score == "great", np.int64)
    return Data({"words": words, "label": labels}, common.random_tenth(len(reviews)))


def build(convolves: bool) -> tuple[fluid.Variable, fluid.Variable]:
    """Returns the loss and each class's chance."""
    words = layers.data("words", [1], dtype="int64", lod_level=1)
    rows = layers.sparse_embedding(words, WIDTH, min_count=3)  # A word seen twice tells little.
    if convolves:
        text = fluid.nets.sequence_conv_pool(rows, 64, 3, act="tanh", pool_type="max")
    else:
        text = layers.tanh(layers.sequence_pool(rows, "sqrt"))
    logits = layers.fc(layers.dropout(text, 0.3), 2)
    label = layers.data("label", [1], dtype="int64")
    loss = layers.mean(layers.softmax_with_cross_entropy(logits, label))
    fluid.optimizer.Adagrad(0.03).minimize(loss)
    return loss, layers.softmax(logits)


def main() -> None:
    parser = common.parser(__doc__, "text_classification", epochs=2)
    parser.add_argument("--net", choices=["bag", "convolution"], default="convolution")
    args = parser.parse_args()
    data, exe = load(args.rows), common.executor(args.device)
    loss, chances = build(convolves=args.net == "convolution")
    common.train(exe, loss, data, BATCH, args.epochs)

    predict, test = common.save_and_load(exe, args.model, ["words"], chances), data.held_out()
    auc = fluid.metrics.Auc()
    auc.update(predict(test), test["label"])
    print(f"AUC {auc.eval():.4f}  baseline 0.5 (chance)")


if __name__ == "__main__":
    main()
