"""Two simple rivals that judge each cell by the rest of its row, and add up the surprises."""

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from benchmarks.protocol import Task

MOST_CLASSES, N_BINS, PRIOR_ROWS = 100, 10, 2


def column_forests(task: Task, seed: int) -> np.ndarray:
    """Fit a random forest for each column, given the others. Training rows are out of bag."""
    table, n_train = _all_rows(task)
    x = np.column_stack([_as_numbers(cells, n_train) for _, cells in table.items()])
    total = np.zeros(len(task.labels))
    for place, (_, cells) in enumerate(table.items()):
        others, y = np.delete(x, place, axis=1), x[:, place]
        options = {"n_estimators": 50, "min_samples_leaf": 2, "max_features": 0.33}
        options |= {"oob_score": True, "random_state": seed}
        if _is_measure(cells):
            forest = RandomForestRegressor(**options).fit(others[:n_train], y[:n_train])
            errors = own = np.abs(y[:n_train] - forest.oob_prediction_)
            if task.test is not None:
                errors = np.abs(y[n_train:] - forest.predict(others[n_train:]))
            total += 2 * np.log1p((errors / (own.mean() or 1)) ** 2 / 3)
            continue
        y = np.minimum(y, MOST_CLASSES).astype(int)
        forest = RandomForestClassifier(**options).fit(others[:n_train], y[:n_train])
        shares = forest.oob_decision_function_
        if task.test is not None:
            shares, y = forest.predict_proba(others[n_train:]), y[n_train:]
        own_share = (shares * (forest.classes_ == y[:, None])).sum(axis=1)
        total -= np.log(own_share + 1 / n_train)
    return total


def pair_counts(task: Task, seed: int) -> np.ndarray:
    """Give each cell its largest -log P(cell | one other cell), by smoothed counts.

    Numbers go into quantile bins, with one more for each side beyond the training range.
    """
    table, n_train = _all_rows(task)
    codes = [_as_codes(cells, n_train) for _, cells in table.items()]
    own_row = int(task.test is None)  # A training row leaves itself out.
    judged = slice(0 if own_row else n_train, None)

    def rows_with(keys: np.ndarray) -> np.ndarray:
        places = pd.factorize(keys)[0]
        return np.bincount(places[:n_train], minlength=places.max() + 1)[places[judged]] - own_row

    sizes = [rows_with(column) for column in codes]
    total = np.zeros(len(task.labels))
    for column, size in zip(codes, sizes, strict=True):
        prior = PRIOR_ROWS * (size + 0.5) / n_train
        surprises = [
            np.log((other_size + PRIOR_ROWS) / (rows_with(column * len(other) + other) + prior))
            for other, other_size in zip(codes, sizes, strict=True)
            if other is not column
        ]
        total += np.max(surprises, axis=0)
    return total


def _all_rows(task: Task) -> tuple[pd.DataFrame, int]:
    return pd.concat([task.train, task.test], ignore_index=True), len(task.train)


def _is_measure(cells: pd.Series) -> bool:
    return cells.dtype.kind in "iuf" and cells.nunique() > N_BINS


def _as_numbers(cells: pd.Series, n_train: int) -> np.ndarray:
    """Fill a measure's gaps with its median. Number any other column's values, commonest first."""
    if _is_measure(cells):
        return cells.fillna(cells[:n_train].median()).to_numpy(float)
    texts = cells.astype(str).fillna("")
    known = texts[:n_train].value_counts().index
    places = known.get_indexer(texts)
    return np.where(places < 0, len(known), places).astype(float)


def _as_codes(cells: pd.Series, n_train: int) -> np.ndarray:
    if _is_measure(cells):
        edges = cells[:n_train].quantile(np.linspace(0, 1, N_BINS + 1)).to_numpy(copy=True)
        edges[-1] = np.nextafter(edges[-1], np.inf)
        cells = pd.Series(np.where(cells.isna(), -1, np.digitize(cells, edges)))
    return pd.factorize(cells, use_na_sentinel=False)[0]
