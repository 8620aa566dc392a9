import numpy as np

from values import Dense

from .case import WIDTHS, OpCase, floats, ids


def chances(*shape):
    return abs(floats(*shape))


def cross_entropy(X, Label, soft_label=False, ignore_index=-100):
    weights = Label.values
    if not soft_label:
        classes = weights.reshape(*X.values.shape[:-1], 1)
        weights = (classes == np.arange(X.values.shape[-1])) & (classes != ignore_index)
    return Dense(-(weights * np.log(X.values)).sum(-1, keepdims=True), X.lod)


def logistic(X, Label, ignore_index=-100, normalize=False):
    counts = Label.values != ignore_index
    loss = (np.logaddexp(0, X.values) - X.values * Label.values) * counts
    return Dense(loss / (max(counts.sum(), 1) if normalize else 1), X.lod)


def with_softmax(Logits, Label, soft_label=False, ignore_index=-100, axis=-1):
    x, weights = Logits.values, Label.values
    logs = x - np.logaddexp.reduce(x, axis, keepdims=True)
    if not soft_label:
        classes = weights if weights.ndim == x.ndim else weights[..., None]
        weights = (classes == np.indices(x.shape)[axis]) & (classes != ignore_index)
    return Dense(-(weights * logs).sum(axis, keepdims=True), Logits.lod)


def log_loss(Predicted, Labels, epsilon=1e-4):
    chance, label = Predicted.values, Labels.values
    loss = -label * np.log(chance + epsilon) - (1 - label) * np.log(1 - chance + epsilon)
    return Dense(loss, Predicted.lod)


def huber(X, Y, delta=1.0):
    error = abs(X.values - Y.values)
    return np.where(error < delta, error**2 / 2, delta * (error - delta / 2))


def divergence(X, Target):
    return np.maximum(Target.values, 0) * (np.log(abs(Target.values)) - X.values)


def bpr(X, Label):
    x = X.values
    positive = np.take_along_axis(x, Label.values.reshape(*x.shape[:-1], 1), -1)
    total = np.logaddexp(0, x - positive).sum(-1, keepdims=True) - np.log(2)
    return Dense(total / (x.shape[-1] - 1), X.lod)


def accuracy(Indices, Label):
    hits = (Indices.values == Label.values.reshape(-1, 1)).any(1)
    return np.float32([hits.sum() / max(len(hits), 1)])


def count_scores(Predict, Label, num_thresholds):
    bins, labels = (Predict.values[:, -1] * num_thresholds).astype(int), Label.values.ravel()
    classes = labels == 0, labels > 0
    return np.stack([np.bincount(bins[its], minlength=num_thresholds + 1) for its in classes])


def auc(StatPos, StatNeg, slide_steps, num_thresholds, Counts=None, **batch):
    counts = Counts.values if Counts else count_scores(**batch, num_thresholds=num_thresholds)
    counts = counts + np.stack([StatNeg.values[0], StatPos.values[0]])
    negatives, positives = (np.repeat(range(len(its)), its) for its in counts)
    wins = (np.sign(positives[:, None] - negatives) + 1) / 2
    return np.array([wins.mean() if wins.size else 0.0])


SCORES = [
    {"Predict": ids(65, rows, width) / 64, "Label": ids(4, rows, 1) - 1, "num_thresholds": 7}
    for rows, width in [(0, 2), (1, 1), (50, 2), (20000, 2)]
]
NO_HISTORY = {"StatPos": ids(1, 1, 8), "StatNeg": ids(1, 1, 8), "slide_steps": 0}

CASES = [
    OpCase(
        "count_scores",
        SCORES,
        count_scores,
        errors=[
            *(
                ({"Predict": np.array([[0.5], [bad]]), "Label": ids(2, 2)}, "row 1 .* not a probab")
                for bad in (-0.1, 1.1, np.nan)
            ),
            ({"Predict": chances(2, 2), "Label": ids(2, 3, 1)}, r"must have shape \[2, 1\]"),
            ({"Predict": chances(2, 3), "Label": ids(2, 2, 1)}, "one or two columns"),
            ({**SCORES[1], "num_thresholds": 0}, "num_thresholds must be from 1"),
        ],
    ),
    OpCase(
        "auc",
        [
            *({**scores, **NO_HISTORY} for scores in SCORES[:3]),
            {**NO_HISTORY, "Counts": ids(5, 2, 8), "StatPos": ids(5, 1, 8), "num_thresholds": 7},
        ],
        auc,
        errors=[
            (NO_HISTORY, "needs either Predict and Label, or Counts"),
            ({**SCORES[1], **NO_HISTORY, "slide_steps": 2}, "must hold 25 numbers of int64"),
            ({**SCORES[1], **NO_HISTORY, "curve": "PR"}, "curve must be ROC"),
        ],
    ),
    OpCase(
        "log_loss",
        [
            *({"Predicted": chances(n, 1) * 0.8, "Labels": chances(n, 1)} for n in (0, 37)),
            {"Predicted": Dense(np.eye(2), [[0, 2]]), "Labels": np.ones((2, 2)), "epsilon": 0.25},
        ],
        log_loss,
        wrt=("Predicted",),
        errors=[
            ({"Predicted": chances(2, 1), "Labels": chances(2)}, "has shape"),
            ({"Predicted": chances(2), "Labels": chances(2), "epsilon": -1.0}, "at least 0"),
        ],
    ),
    OpCase(
        "huber_loss",
        [{"X": floats(rows, 9), "Y": floats(rows, 9), "delta": 0.5} for rows in (0, 4)],
        huber,
        wrt=("X", "Y"),
        errors=[({"X": floats(2), "Y": floats(2), "delta": 0.0}, "delta must be above 0")],
    ),
    OpCase(
        "kldiv_loss",
        [{"X": floats(rows, 9), "Target": floats(rows, 9)} for rows in (0, 4)],
        divergence,
        wrt=("X",),
        errors=[({"X": floats(2), "Target": floats(2), "reduction": "sum"}, 'must be "none"')],
    ),
    OpCase(
        "bpr_loss",
        [
            *({"X": floats(rows, 36) * 4, "Label": ids(36, rows, 1)} for rows in (0, 4)),
            {"X": Dense([[200.0, -200], [200, -200]], [[0, 2]]), "Label": np.array([0, 1])},
        ],
        bpr,
        wrt=("X",),
        errors=[
            ({"X": floats(2, 4), "Label": np.array([0, 4])}, r"Label\[1\] is 4 .* 4 classes"),
            ({"X": floats(2, 1), "Label": ids(1, 2, 1)}, "at least two items"),
        ],
    ),
    OpCase(
        "softmax_with_cross_entropy",
        [
            *({"Logits": floats(4, w) * 4, "Label": ids(w, 4, 1)} for w in WIDTHS),
            {"Logits": Dense(floats(3, 4, 2), [[0, 3]]), "Label": ids(4, 3, 1, 2), "axis": 1},
            {"Logits": floats(3, 4), "Label": np.array([1, -100, 3], np.int32)},
            {"Logits": floats(3, 4), "Label": np.array([1, 2, 3]), "ignore_index": 2},
            {"Logits": np.array([[200.0, -200, 0]]), "Label": np.array([1])},
            {"Logits": floats(3, 4), "Label": chances(3, 4), "soft_label": True},
            {"Logits": floats(0, 4), "Label": ids(4, 0, 1)},
        ],
        with_softmax,
        wrt=("Logits",),
        errors=[
            ({"Logits": floats(2, 4), "Label": np.array([0, 4])}, r"Label\[1\] is 4 .* 4 classes"),
            ({"Logits": floats(2, 4), "Label": ids(4, 3, 1)}, r"must have shape \[2, 1\]"),
        ],
    ),
    OpCase(
        "accuracy",
        [
            {"Indices": ids(5, rows, k), "Label": ids(5, rows, 1)}
            for rows in (0, 50)
            for k in (1, 3)
        ],
        accuracy,
        errors=[({"Indices": ids(5, 2, 1), "Label": ids(5, 3, 1)}, r"must have shape \[2, 1\]")],
    ),
    OpCase(
        "cross_entropy",
        [
            *(
                {"X": chances(4, w), "Label": np.array([[0], [w - 1], [0], [w // 2]])}
                for w in WIDTHS
            ),
            {"X": Dense(chances(3, 2, 4), [[0, 3]]), "Label": ids(4, 3, 2, 1).astype(np.int32)},
            {"X": chances(3, 4), "Label": np.array([1, -100, 3])},
            {"X": chances(3, 4), "Label": np.array([[1], [2], [3]]), "ignore_index": 2},
            {"X": chances(3, 4), "Label": chances(3, 4), "soft_label": True},
            {"X": chances(0, 4), "Label": ids(4, 0, 1)},
        ],
        cross_entropy,
        wrt=("X",),
        errors=[
            ({"X": chances(2, 4), "Label": np.array([[0], [4]])}, r"Label\[1\] is 4 .* 4 classes"),
            ({"X": chances(2, 4), "Label": chances(2, 1)}, "must be int64, or soft_label"),
            ({"X": chances(2, 4), "Label": ids(4, 3, 1)}, r"must have shape \[2, 1\]"),
            ({"X": chances(2, 4), "Label": ids(2, 2, 4), "soft_label": True}, "with soft_label"),
        ],
    ),
    OpCase(
        "sigmoid_cross_entropy_with_logits",
        [
            *({"X": floats(4, w), "Label": chances(4, w)} for w in WIDTHS),
            {"X": Dense([[-200.0], [200.0]], [[0, 2]]), "Label": np.array([[1.0], [0.0]])},
            {"X": floats(3, 1), "Label": np.array([[1.0], [-100], [0]]), "normalize": True},
            {"X": floats(2), "Label": np.array([-1.0, -1]), "ignore_index": -1, "normalize": True},
            {"X": floats(0, 1), "Label": floats(0, 1), "normalize": True},
        ],
        logistic,
        wrt=("X",),
        errors=[
            ({"X": floats(2, 1), "Label": floats(2)}, "has shape"),
            ({"X": floats(2, 1), "Label": ids(2, 2, 1)}, "Label .* must be float32 or float64"),
        ],
    ),
    OpCase(
        "square_error_cost",
        [{"X": floats(rows, w), "Y": floats(rows, w)} for w in WIDTHS for rows in (0, 4)],
        lambda X, Y: (X.values - Y.values) ** 2,
        wrt=("X", "Y"),
        errors=[({"X": floats(2, 1), "Y": floats(1, 1)}, r"has shape \[1, 1\]")],
    ),
]
