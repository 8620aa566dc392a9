"""The default model and `--model auto`, beside CatBoost and LightGBM at their defaults."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import catboost
import lightgbm
import numpy as np

import sparsefluid as fluid
from sparsefluid import trainer

from ..timing import Result, result, say
from .data import Split, labelled

Predict = Callable[[Any], Any]


def beside_boosters(device: str) -> Iterator[Result]:
    contenders: dict[str, Callable[[Split], Predict]] = {
        "fm": partial(_ours, device=device),
        "auto": partial(_ours, device=device, model="auto"),
        "catboost": _catboost,
        "lightgbm": _lightgbm,
    }
    for data in labelled():
        ms, labels = {}, data.test.y.to_numpy()
        for name, fit in contenders.items():
            start = time.perf_counter()
            predict = fit(data)
            ms[name] = (time.perf_counter() - start) * 1e3
            scores = predict(data.test.drop(columns="y"))
            figure = (
                f"AUC {fluid.metrics.auc(scores, labels):.4f}"
                if _has_classes(data)
                else f"RMSE {np.sqrt(np.mean((scores - labels) ** 2)):.4f}"
            )
            say(f"{data.name:10}{name:15}{figure:12}{ms[name] / 1e3:7.1f} s")
        for peer in ("catboost", "lightgbm"):
            yield result("auto", 0, data.name, peer, ms["auto"], ms[peer])


def _has_classes(data: Split) -> bool:
    return bool(data.train.y.nunique() == 2)


def _ids_of(data: Split) -> list[str]:
    return [name for name in data.train.columns if name not in ("y", *data.numeric)]


def _ours(data: Split, **options: Any) -> Predict:
    return trainer.train(data.train, "y", numeric=data.numeric, progress=False, **options).predict


def _catboost(data: Split) -> Predict:
    ids, has_classes = _ids_of(data), _has_classes(data)

    def as_text(rows: Any) -> Any:
        return rows.assign(**{name: rows[name].fillna("").astype(str) for name in ids})

    kind = catboost.CatBoostClassifier if has_classes else catboost.CatBoostRegressor
    model = kind(verbose=False, allow_writing_files=False, cat_features=ids)
    model.fit(as_text(data.train.drop(columns="y")), data.train.y)
    return lambda rows: model.predict(as_text(rows), prediction_type="RawFormulaVal")


def _lightgbm(data: Split) -> Predict:
    features = data.train.drop(columns="y").astype(dict.fromkeys(_ids_of(data), "category"))
    objective = "binary" if _has_classes(data) else "regression"
    model = lightgbm.train(
        {"objective": objective, "verbose": -1}, lightgbm.Dataset(features, data.train.y)
    )
    return lambda rows: model.predict(rows.astype(dict.fromkeys(_ids_of(data), "category")))
