"""What verdicts are worth: a week late on the card payments, and a few at a time on tables."""

import copy
from functools import cache

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks import protocol, runner
from benchmarks.peers import as_matrices
from benchmarks.protocol import Task
from examples.handbook import DELAY, handbook_features, handbook_forest
from pyod_context import CWAE

TABLES = ["sales", "bank", "census", "nsl-kdd", "annthyroid", "mammography", "magic.gamma"]
REVIEWS = ["top 10", "top 100", "top 1000", "random 20", "random 1000"]
WAYS = ["no verdicts", "feedback", "boosting", "boosting, helped"]
CARD_WAYS = ["no verdicts", "feedback", "handbook's forest", "handbook's forest, daily", "boosting"]
BOOSTING = {"learning_rate": 0.05, "l2_regularization": 1.0}
"""At scikit-learn's defaults, boosting is unsteady on so rare a class."""

CARD_SHIFTS = {"the handbook's days": 0, "42 days later": 42}
"""The design was chosen on the first. The second shares no judged day with its protocol."""


def card_scores(way: str, day: pd.Series, seed: int) -> pd.Series:
    """Of days 129 to 135. The handbook trains once, on days 115 to 121."""
    data = protocol.load("cards")
    payments, scores = data.X, pd.Series(np.nan, data.X.index)
    if way.startswith("handbook"):
        features = handbook_features(payments, data.y)
        for today in range(129, 136):
            if today == 129 or way.endswith("daily"):
                forest = handbook_forest(features, data.y, today - day, seed)
            scores[day == today] = forest.predict_proba(features[day == today])[:, 1]
        return scores
    if way == "boosting":  # On the handbook's features, daily, with every verdict that we get.
        features = handbook_features(payments, data.y)
        for today in range(129, 136):
            known = day.between(85, today - DELAY - 1)
            booster = HistGradientBoostingClassifier(**BOOSTING, random_state=seed)
            booster.fit(features[known], data.y[known])
            scores[day == today] = booster.decision_function(features[day == today])
        return scores
    roles = {"context": "customer", "time": "time", "entities": "terminal"}
    detector = CWAE(**roles, contamination=0.01, random_state=seed)
    detector.fit(payments[day.between(85, 114)])
    for today in range(115, 136):
        scores[day == today] = detector.decision_function(payments[day == today])
        detector.partial_fit(payments[day == today])
        if way == "feedback":
            due = day.between(85 if today == 115 else today - DELAY, today - DELAY)
            detector.feedback(payments[due], data.y[due])
    return scores


def measure_cards(table: str, detector: str, seed: int) -> dict:
    labels, (day, is_judged) = protocol.load("cards").y, protocol.card_days(CARD_SHIFTS[table])
    return figures(labels[is_judged], card_scores(detector, day, seed)[is_judged])


@cache
def fitted(table: str, seed: int) -> tuple[Task, CWAE]:
    task = (
        protocol.uninspected(table, seed)
        if table == "sales"
        else protocol.suite_task(f"mixed/{table}", seed)
    )
    return task, CWAE(context=task.context, random_state=seed).fit(task.train)


def reviewed_and_judged(review: str, scores: np.ndarray, seed: int) -> list[np.ndarray]:
    """The top of one half's queue, and the other half; or random rows, and all the others."""
    how, count = review.split()
    shuffled = np.random.default_rng(seed).permutation(len(scores))
    if how == "random":
        return np.split(shuffled, [int(count)])
    queue, judged = np.array_split(shuffled, 2)
    return [queue[np.argsort(-scores[queue])[: int(count)]], judged]


def boosted(
    task: Task, model: CWAE, reviewed: np.ndarray, is_helped: bool, seed: int
) -> np.ndarray:
    """Helped, it is also told CWAE's score and cells, and takes 1,000 training rows for normal."""
    frames = task.train.sample(1_000 * is_helped, random_state=seed), task.test
    normal, x = np.split(as_matrices(task.train, pd.concat(frames))[1], [len(frames[0])])
    if is_helped:
        told = (np.column_stack([model.decision_function(f), model.explain(f)]) for f in frames)
        normal, x = map(np.hstack, zip((normal, x), told, strict=True))
    labels = np.append(np.zeros(len(normal)), task.labels[reviewed])
    booster = HistGradientBoostingClassifier(
        learning_rate=0.05, min_samples_leaf=min(20, len(reviewed) // 5), random_state=seed
    )
    return booster.fit(np.vstack([normal, x[reviewed]]), labels).decision_function(x)


def measure_table(table: str, detector: str, seed: int) -> dict:
    name, review = table.split("/")
    task, model = fitted(name, seed)
    scores = model.decision_function(task.test)
    reviewed, judged = reviewed_and_judged(review, scores, seed)
    if detector == "feedback":
        taught = copy.copy(model).feedback(task.test.iloc[reviewed], task.labels[reviewed])
        scores = taught.decision_function(task.test)
    elif detector != "no verdicts":
        scores = boosted(task, model, reviewed, detector.endswith("helped"), seed)
    return figures(task.labels[judged], scores[judged])


def figures(labels: np.ndarray, scores: np.ndarray) -> dict:
    return {
        "auroc": roc_auc_score(labels, scores),
        "precision": average_precision_score(labels, scores),
    }


def main() -> None:
    chosen = runner.options(__doc__)
    tables = [f"{name}/{review}" for name in TABLES[: chosen.quick or None] for review in REVIEWS]
    runs = runner.run("verdicts", measure_table, tables, WAYS, chosen)
    runs[["name", "review"]] = runs["table"].str.split("/", expand=True)
    results = {
        "Sales: AUROC": runner.mean_and_spread(runs[runs["name"] == "sales"], "review", "auroc"),
        "All tables: AUROC": runner.mean_and_spread(runs, "review", "auroc"),
        "All tables: average precision": runner.mean_and_spread(runs, "review", "precision"),
        "Each table: AUROC": runs.pivot_table("auroc", "table", "detector"),
    }
    if not chosen.quick:
        cards = runner.run("verdicts", measure_cards, CARD_SHIFTS, CARD_WAYS, chosen)
        results["Cards: average precision"] = runner.mean_and_spread(cards, "table", "precision")
    runner.write("verdicts", results)


if __name__ == "__main__":
    main()
