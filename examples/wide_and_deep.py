"""Wide and deep: FTRL on a table of crossed features, and Adam on a network, in one program.

A flight that arrives over 15 minutes late stands in for a click. The flights are New York's of
2013, from the US Bureau of Transportation Statistics.
"""

import numpy as np

import common
import sparsefluid as fluid
from common import Data, Ragged
from sparsefluid import layers

BATCH = 1024
WIDTH = 8
HIDDEN = (128, 64)
RATE = 0.003
WIDE_RATE, WIDE_L1, WIDE_L2 = 0.1, 0.001, 0.001
FIELDS = ["date", "hour", "carrier", "flight", "tailnum", "origin", "dest"]
CROSSES = [("date", "hour"), ("date", "origin"), ("date", "dest"), ("carrier", "flight")]


def load(rows: int | None = None) -> Data:
    flights = common.dataset("nycflights13", "flights", rows).dropna(subset="arr_delay")
    text = flights.assign(date=flights.month * 100 + flights.day)[FIELDS].astype(str)
    fields = [fluid.hash_keys(field, text[field]) for field in FIELDS]
    crosses = [fluid.hash_keys(f"{a} {b}", text[a] + " " + text[b]) for a, b in CROSSES]
    wide = np.stack(fields + crosses, axis=1)
    starts = np.arange(0, wide.size, wide.shape[1])
    columns: dict[str, common.Array | Ragged] = {
        "wide": Ragged(wide.ravel(), starts, starts + wide.shape[1]),
        "deep": np.stack(fields, axis=1),
        "label": np.asarray(flights.arr_delay > 15, np.float32),
    }
    return Data(columns, common.random_tenth(len(flights)))


def build() -> tuple[fluid.Variable, fluid.Variable]:
    """Returns the loss and the chance of a click."""
    wide = layers.data("wide", [1], dtype="int64", lod_level=1)
    from_zero = fluid.ParamAttr("wide.table", fluid.initializer.Constant(0))
    weights = layers.sparse_embedding(wide, 1, param_attr=from_zero)

    deep = layers.data("deep", [len(FIELDS)], dtype="int64")
    hidden = layers.sparse_embedding(deep, WIDTH, param_attr="deep.table")
    for size in HIDDEN:
        hidden = layers.fc(hidden, size, act="relu")

    logit = layers.sequence_pool(weights, "sum") + layers.fc(hidden, 1)
    loss = layers.mean(layers.sigmoid_cross_entropy_with_logits(logit, layers.data("label", [1])))
    fluid.optimizer.Ftrl(WIDE_RATE, WIDE_L1, WIDE_L2).minimize(loss, parameter_list=["wide.table"])
    fluid.optimizer.Adam(RATE).minimize(loss, no_grad_set=["wide.table"])
    return loss, layers.sigmoid(logit)


def main() -> None:
    args = common.parser(__doc__, "wide_and_deep", epochs=3).parse_args()
    data, exe = load(args.rows), common.executor(args.device)
    loss, chance = build()
    common.train(exe, loss, data, BATCH, args.epochs)

    predict, test = common.save_and_load(exe, args.model, ["wide", "deep"], chance), data.held_out()
    auc, log_loss = fluid.metrics.Auc(), fluid.metrics.LogLoss()
    chances = predict(test)
    for metric in (auc, log_loss):
        metric.update(chances, test["label"])
    print(f"AUC {auc.eval():.4f}  baseline 0.5 (chance)  log loss {log_loss.eval():.4f}")


if __name__ == "__main__":
    main()
