"""The contestants: ours, PyOD's fed as their users feed them, and plain per-group statistics."""

from importlib import import_module
from inspect import signature

import numpy as np
import pandas as pd
from pyod.models.base import BaseDetector
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.ensemble import RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import pyod_context
from benchmarks.protocol import Task


def pyod_detector(name: str, seed: int, **parameters: object) -> BaseDetector:
    """A PyOD detector at its defaults, but seeded and quiet."""
    module = {"AutoEncoder": "auto_encoder", "FeatureBagging": "feature_bagging"}.get(
        name, name.lower()
    )
    kind = getattr(import_module(f"pyod.models.{module}"), name)
    settings = {"random_state": seed, "verbose": 0}
    accepted = signature(kind).parameters
    return kind(**{key: value for key, value in settings.items() if key in accepted}, **parameters)


def our_detector(name: str, seed: int, **parameters: object) -> BaseDetector:
    """One of ours by name. ContextWrapper wraps IForest."""
    bases = [pyod_detector("IForest", seed)] if name == "ContextWrapper" else []
    return getattr(pyod_context, name)(*bases, random_state=seed, **parameters)


def as_matrices(train: pd.DataFrame, *others: pd.DataFrame) -> list[np.ndarray]:
    """One-hot the 64 commonest values of text; impute the median of numbers and standardise."""
    text = OneHotEncoder(max_categories=65, handle_unknown="ignore", sparse_output=False)
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    encoder = ColumnTransformer(
        [
            ("text", text, make_column_selector(dtype_exclude="number")),
            ("numbers", numbers, make_column_selector(dtype_include="number")),
        ]
    ).fit(train.rename(columns=str))
    return [encoder.transform(frame.rename(columns=str)) for frame in (train, *others)]


def peer_scores(detector: BaseDetector, task: Task, max_train: int | None = None) -> np.ndarray:
    train, test = as_matrices(task.train, task.train if task.test is None else task.test)
    if max_train and len(train) > max_train:
        train = train[:: -(-len(train) // max_train)]
    elif task.test is None:
        return detector.fit(train).decision_scores_
    return detector.fit(train).decision_function(test)


def mixture_scores(task: Task, seed: int, max_train: int) -> np.ndarray:
    """The mean negative log-likelihood under Gaussian mixtures of 1, 2, 4 ... 32 components."""
    train, test = as_matrices(task.train, task.train if task.test is None else task.test)
    train = train[:: -(-len(train) // max_train)]
    # A component needs more rows than columns, or its covariance is singular.
    sizes = [k for k in 2 ** np.arange(6) if k == 1 or k * train.shape[1] < len(train)]
    mixtures = (GaussianMixture(k, reg_covar=1e-4, max_iter=20, random_state=seed) for k in sizes)
    return -np.mean([mixture.fit(train).score_samples(test) for mixture in mixtures], axis=0)


def forest_residuals(task: Task, seed: int) -> np.ndarray:
    """A random forest predicts the content's numbers from the context; the score is its miss.

    Training rows that rank themselves get the out-of-bag prediction.
    """
    context = list(np.atleast_1d(task.context))
    x, total = as_matrices(task.train[context])[0], np.zeros(len(task.train))
    for _, y in task.train.drop(columns=context).items():
        forest = RandomForestRegressor(oob_score=True, random_state=seed).fit(x, y)
        residual = y.to_numpy() - forest.oob_prediction_
        total += np.log1p((residual / np.median(np.abs(residual))) ** 2)
    return total


def group_statistics(task: Task) -> np.ndarray:
    """What an analyst would write with `groupby`, averaged over the context columns.

    A category scores -log of its smoothed share in the group, and a number log(1 + z²) for its
    distance z from the group's median, in MADs. Continuous contexts are cut into five bins. With
    no named context, all rows are one group.
    """
    train, test = task.train, task.train if task.test is None else task.test
    context = [] if task.context == "auto" else list(np.atleast_1d(task.context))
    groups = [groups_of(train[name], test[name]) for name in context]
    scores = np.zeros(len(test))
    for known, new in groups or [(np.zeros(len(train)), np.zeros(len(test)))]:
        for name in train.columns.drop(context):
            surprise = _distance if train[name].dtype.kind in "iuf" else _rarity
            scores += surprise(train[name], known, test[name], new)
    return scores


def groups_of(train: pd.Series, test: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    if train.dtype.kind not in "iuf":
        return train.to_numpy(str), test.to_numpy(str)
    edges = train.quantile([0.2, 0.4, 0.6, 0.8])
    return np.digitize(train, edges), np.digitize(test, edges)


def _rarity(train: pd.Series, known: np.ndarray, test: pd.Series, new: np.ndarray) -> np.ndarray:
    seen, values = train.to_numpy(str), test.to_numpy(str)
    overall = pd.Series(seen).value_counts().reindex(values, fill_value=0).to_numpy() + 0.5
    pairs = pd.MultiIndex.from_arrays([known, seen]).value_counts()
    together = pairs.reindex(pd.MultiIndex.from_arrays([new, values]), fill_value=0).to_numpy()
    size = pd.Series(known).value_counts().reindex(new, fill_value=0).to_numpy()
    return -np.log((together + 5 * overall / len(train)) / (size + 5))


def _distance(train: pd.Series, known: np.ndarray, test: pd.Series, new: np.ndarray) -> np.ndarray:
    groups = train.groupby(known)
    enough = groups.count() >= 5
    median = groups.median()[enough].reindex(new).fillna(train.median()).to_numpy()
    mads = (train - groups.transform("median")).abs().groupby(known).median()
    overall = (train - train.median()).abs().median() or train.std() or 1
    mad = mads[enough & (mads > 0)].reindex(new).fillna(overall).to_numpy()
    return np.nan_to_num(np.log1p(((test.to_numpy(float) - median) / mad) ** 2))
