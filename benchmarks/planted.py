"""Obvious errors, planted in the normal rows of every real table, beside a line of pandas.

Each side flags 1% of the clean test rows. The figure is the share of the errors that it catches.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
from pyod.models.base import BaseDetector

from benchmarks import runner
from benchmarks.peers import groups_of, our_detector
from benchmarks.protocol import HALVES, Task, load, split, suite_task
from pyod_context.datasets import make_payments

FLAGGED, MOST_ROWS = 0.01, 2_000
KINDS = ["times 30", "digit slipped", "another context", "new value"]
DETECTORS = ["CWAE", "CVAE", "CMDN", "CADI", "ContextWrapper"]


def clean_task(key: str, seed: int) -> Task:
    """A suite's task with normal test rows alone. qcad's tables are split like the others."""
    if key.startswith("qcad"):
        name = key.replace("/", "-")
        task = replace(split(name, seed), context=list(load(name).context))
    else:
        task = suite_task(key, seed)
    return replace(task, test=task.test[task.labels == 0][:MOST_ROWS])


def content_of(task: Task) -> tuple[list, list, list]:
    """The context; the other columns that hold amounts; and those that hold text."""
    context = [] if task.context == "auto" else list(np.atleast_1d(task.context))
    content = task.train.drop(columns=context)
    amounts = [
        name for name, cells in content.select_dtypes("number").items() if cells.nunique() > 10
    ]
    return context, amounts, list(content.select_dtypes(exclude="number"))


def plant(kind: str, task: Task, seed: int) -> pd.DataFrame:
    """The test rows with an error in one random cell each. Rows that stay equal are dropped."""
    rng, (context, amounts, texts) = np.random.default_rng(seed), content_of(task)
    donors = task.train.sample(len(task.test), replace=True, random_state=seed)
    donors, rows = donors.set_axis(task.test.index), task.test.astype(dict.fromkeys(texts, object))
    columns, change = {
        "times 30": (amounts, lambda cells: cells * 30),
        "digit slipped": (amounts, lambda cells: cells * rng.choice([0.1, 10], len(cells))),
        "another context": (amounts + texts if context else [], lambda cells: donors[cells.name]),
        "new value": (texts, lambda cells: pd.Series("never seen", cells.index)),
    }[kind]
    chosen, planted = rng.integers(len(columns) or 1, size=len(rows)), [rows[:0]]
    for place, name in enumerate(columns):
        wrong = change(rows[name]).astype(object if name in texts else float)
        is_changed = (chosen == place) & (wrong != rows[name]) & wrong.notna() & rows[name].notna()
        planted.append(rows[is_changed].copy())
        planted[-1][name] = wrong[is_changed]
    return pd.concat(planted, ignore_index=True)


def one_line(kind: str, task: Task) -> Callable[[pd.DataFrame], np.ndarray]:
    """The rival knows the kind of error, but not its column: it takes each row's worst cell.

    A number scores its distance from its group's median, in the column's mean such distance, and on
    a log scale if it is positive. A category scores how few training rows of its group hold it.
    """
    train, (context, amounts, texts) = task.train, content_of(task)

    def distance(rows: pd.DataFrame, name: object, known: np.ndarray, new: np.ndarray) -> pd.Series:
        seen, cells = train[name], rows[name]
        if seen.min() > 0:
            seen, cells = np.log(seen), np.log(cells.clip(lower=1e-9))
        medians = seen.groupby(known).median()
        usual = (seen - medians[known].to_numpy()).abs().mean()
        return (cells - medians.reindex(new).fillna(seen.median()).to_numpy()).abs() / usual

    def rarity(rows: pd.DataFrame, name: object, known: np.ndarray, new: np.ndarray) -> np.ndarray:
        counts = pd.MultiIndex.from_arrays([known, train[name].to_numpy(str)]).value_counts()
        pairs = pd.MultiIndex.from_arrays([new, rows[name].to_numpy(str)])
        sizes = pd.Series(known).value_counts().reindex(new, fill_value=0).to_numpy()
        return np.log((sizes + 1) / (counts.reindex(pairs, fill_value=0).to_numpy() + 0.5))

    def scores(rows: pd.DataFrame) -> np.ndarray:
        if kind == "new value":
            return np.any([~rows[name].isin(train[name]) for name in texts], axis=0) * 1.0
        everyone = np.zeros(len(train)), np.zeros(len(rows))
        by = groups_of(train[context[-1]], rows[context[-1]]) if context else everyone
        cells = [distance(rows, name, *by) for name in amounts]
        cells += [rarity(rows, name, *by) for name in texts if kind == "another context"]
        return np.nan_to_num(cells).max(axis=0)

    return scores


def caught(task: Task, seed: int, detector: BaseDetector | None) -> dict:
    """The share of each kind of error that a fitted detector catches, or else the rival."""
    figures = {}
    for kind in KINDS:
        if len(rows := plant(kind, task, seed)):
            score = one_line(kind, task) if detector is None else detector.decision_function
            figures[kind] = np.mean(score(rows) > np.quantile(score(task.test), 1 - FLAGGED))
    return figures


def measure(table: str, detector: str, seed: int) -> dict:
    task = clean_task(table, seed)
    if detector == "pandas":
        return caught(task, seed, None)
    return caught(task, seed, our_detector(detector, seed, context=task.context).fit(task.train))


def measure_payments(table: str, detector: str, seed: int) -> dict:
    """The README's model, at its own threshold."""
    payments, is_fraud = make_payments(random_state=seed)
    roles = {"context": "user", "time": "time" if table == "with time" else None}
    fitted = our_detector(detector, seed, contamination=FLAGGED, **roles).fit(payments[:18_000])
    rows = payments[18_000:][is_fraud[18_000:] == 0]

    def flagged(factor: int) -> float:
        """A tenth of the rows are changed at a time, so that few errors follow each other."""
        tenths = (np.arange(len(rows)) % 10 == tenth for tenth in range(10))
        changed = ((rows["amount"].mask(some, rows["amount"] * factor), some) for some in tenths)
        return np.concatenate([fitted.predict(rows.assign(amount=a))[s] for a, s in changed]).mean()

    return {f"times {factor:,}": flagged(factor) for factor in (1, 10, 100, 1_000_000)}


def main() -> None:
    chosen = runner.options(__doc__, seeds=1)
    split_tables = [key for key in HALVES if not key.startswith("raw")]
    tables = ["qcad/fish", "swaps/cmc"] if chosen.quick else split_tables
    runs = runner.run("planted", measure, tables, ["CWAE", "pandas"], chosen)
    by_half = runs.groupby([runs["table"].map(HALVES).rename("half"), "detector"])[KINDS].mean()
    amounts = runner.run("planted", measure_payments, ["no time", "with time"], DETECTORS, chosen)
    by_factor = amounts.groupby(["detector", "table"], sort=False).mean().filter(like="times")
    runner.write("planted", {"Errors caught": by_half, "Synthetic payments flagged": by_factor})


if __name__ == "__main__":
    main()
