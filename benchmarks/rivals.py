"""What an analyst would write for each log in a few lines of pandas, and River's HalfSpaceTrees.

Each takes the whole log, the training rows first, and gives every row a score.
"""

import numpy as np
import pandas as pd

from benchmarks.protocol import Log

WARM_UP = 20_000  # Training rows that HalfSpaceTrees learn before they score.


def alone(log: Log) -> pd.Series:
    """The amount's z-score by actor, or the rarity of an actor's value."""
    rows, train = log.rows, log.train
    if "amount" in rows:
        usual = train.groupby(log.context)["amount"].agg(["mean", "std"]).reindex(rows[log.context])
        return ((rows["amount"] - usual["mean"].array) / usual["std"].array).fillna(0)
    if "command" in rows:
        return naive_bayes(log)
    return -np.log(counts(log, log.context, log.value) + 0.5)


def with_history(log: Log) -> pd.Series:
    """High amounts that add up by customer; or a burst, plus rarity where that helps."""
    if "amount" in log.rows:
        high = (alone(log) - 2).clip(lower=0)
        return alone(log) + np.log1p(rolling(log, high, "7D") - high)
    if "command" in log.rows:
        return naive_bayes(log)
    return burst(log) + alone(log) if "short" in log.rows else burst(log)


def naive_bayes(log: Log) -> pd.Series:
    """The log of a command's probability for all other users over that for this one."""
    own, n_own = counts(log, "user", "command"), counts(log, "user")
    others, n_others = counts(log, "command") - own, len(log.train) - n_own
    smoothing = 0.01 * log.train["command"].nunique()
    return np.log((others + 0.01) / (n_others + smoothing) / (own + 0.01) * (n_own + smoothing))


def burst(log: Log) -> pd.Series:
    """The log of how far an actor's recent events exceed its 95th percentile in training."""
    recent = np.log(rolling(log, pd.Series(1.0, log.rows.index), log.burst_window))
    known, actor = recent[: len(log.train)], log.rows[log.context]
    usual = actor.map(known.groupby(actor).quantile(0.95)).fillna(known.median())
    return (recent - usual).clip(lower=0)


def counts(log: Log, *columns: str) -> pd.Series:
    """How many training rows have each row's values."""
    is_training = pd.Series(np.arange(len(log.rows)) < len(log.train))
    return is_training.groupby([log.rows[name] for name in columns]).transform("sum")


def rolling(log: Log, values: pd.Series, window: str) -> pd.Series:
    """Each row's sum over its actor's rows in the window that ends with it."""
    actor = log.rows[log.context]
    sums = values.set_axis(log.rows["time"]).groupby(actor.to_numpy()).rolling(window).sum()
    return pd.Series(sums.to_numpy(), np.argsort(actor.to_numpy(), kind="stable")).sort_index()


def case_scores(log: Log, scores: np.ndarray, cases: np.ndarray) -> np.ndarray:
    """The mean of a block of commands. Else each distinct value's excess over the usual, summed."""
    known, new = np.split(scores, [len(log.train)])
    if "command" in log.rows:
        return pd.Series(new).groupby(cases).mean().to_numpy()
    worst = pd.Series(new).groupby([cases, log.test[log.value].to_numpy()]).max()
    return (worst - np.nanquantile(known, 0.95)).clip(lower=0).groupby(level=0).sum().to_numpy()


def half_space_trees(log: Log, seed: int, *, frozen: bool) -> np.ndarray:
    """On the rivals' own features, since they take only numbers from 0 to 1.

    At their defaults they score each event and then learn it, a long burst included. `frozen`
    trees learn the end of training as one window, and no more. Earlier training rows get NaN.
    """
    from river.anomaly import HalfSpaceTrees

    features = pd.DataFrame({"alone": alone(log)})
    if "time" in log.rows:
        features["history"] = with_history(log)
        features["recent"] = np.log(rolling(log, features["alone"] * 0 + 1, log.burst_window))
    known = features[: len(log.train)]
    features = ((features - known.min()) / (known.max() - known.min())).clip(0, 1)
    first, scores = max(len(log.train) - WARM_UP, 0), np.full(len(features), np.nan)
    events = features[first:].to_dict("records")
    trees = HalfSpaceTrees(seed=seed, **{"window_size": len(log.train) - first} if frozen else {})
    for event in events[: trees.window_size] if frozen else ():
        trees.learn_one(event)
    for row, event in enumerate(events, first):
        scores[row] = trees.score_one(event)
        if not frozen:
            trees.learn_one(event)
    return scores
