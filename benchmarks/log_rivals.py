"""For each of twelve logs, a few lines written for it. Each scores the later rows or sessions."""

import numpy as np
import pandas as pd
from sklearn.covariance import LedoitWolf
from sklearn.ensemble import IsolationForest
from sklearn.metrics import pairwise_distances_argmin_min

from benchmarks.log_splits import Split


def nearest_session(split: Split) -> pd.Series:
    """The L1 distance to the nearest training session, on log(1 + counts)."""
    counts = np.log1p(split.rows.groupby(["session", "event"]).size().unstack(fill_value=0))
    known, new = (counts.loc[rows["session"].unique()] for rows in (split.train, split.later))
    distances = pairwise_distances_argmin_min(new, known.drop_duplicates(), metric="manhattan")[1]
    return pd.Series(distances, new.index)


def rarest_step(split: Split) -> pd.Series:
    rows = split.rows.assign(last=split.rows.groupby("case")["activity"].shift(fill_value=""))
    is_known = pd.Series(rows.index < len(split.train))
    steps, starts = (
        is_known.groupby(by).transform("sum")
        for by in ([rows["last"], rows["activity"]], rows["last"])
    )
    return -np.log((steps + 0.1) / (starts + 1))[~is_known].groupby(rows["case"]).min()


def early_frame(split: Split) -> pd.Series:
    """1 - the gap over the ID's median gap, and 1 for a new ID."""
    rows, n = split.rows, len(split.train)
    gaps = rows.groupby("id")["time"].diff()
    usual = rows["id"].map(gaps[:n].groupby(rows["id"]).median())
    return (1 - gaps / usual).fillna(0).where(usual.notna(), 1)[n:]


def rare_cells(split: Split) -> pd.Series:
    cells = split.later.drop(columns="time")
    counts = cells.apply(lambda own: own.map(split.train[own.name].value_counts())).fillna(0)
    return -np.log(counts + 0.5).sum(axis=1)


def payments_so_far(split: Split) -> pd.Series:
    """The z-scores of the logs of the amount, and of each actor's payments and cards so far."""
    rows = split.rows
    counts = [rows.groupby(name).cumcount() for name in ("user_id", "card_number", "merchant_id")]
    cards = [
        (~rows.duplicated([name, "card_number"])).groupby(rows[name]).cumsum() - 1
        for name in ("user_id", "device_id")
    ]
    logs = np.log1p(pd.concat([rows["transaction_amount"], *counts, *cards], axis=1).fillna(0))
    known, new = logs[: len(split.train)], logs[len(split.train) :]
    return ((new - known.mean()) / known.std()).sum(axis=1)


def forest_on_counts(split: Split) -> np.ndarray:
    """IForest on the fading counts of source, target and pair, from a minute to thirty days."""
    spans, memory, counts = np.array([60, 3_600, 86_400, 30 * 86_400]), {}, []
    for time, source, target in split.rows.itertuples(index=False):
        for key in (keys := [(source, None), (None, target), (source, target)]):
            last, old = memory.get(key, (time, np.zeros(len(spans))))
            memory[key] = time, old * np.exp((last - time) / spans) + 1
        counts.append(np.concatenate([memory[key][1] for key in keys]))
    known, new = np.split(np.log(counts), [len(split.train)])
    return -IsolationForest(random_state=0).fit(known).score_samples(new)


def shifted_means(split: Split) -> pd.Series:
    """The squared z-scores of ten-row means. A column weighs less, the more it wanders."""
    rows, n = split.rows.drop(columns="position"), len(split.train)
    run = rows.pop("run")
    by_run = rows[:n].groupby(run)
    z = (rows - by_run.mean().loc[run].to_numpy()) / by_run.std().loc[run].to_numpy()
    means = z.groupby(run).rolling(10, min_periods=1).mean().droplevel(0).sort_index()
    steadiness = z[:n].groupby(run).diff().var() / 2
    return (means[n:] ** 2 * steadiness**2).sum(axis=1)


def mahalanobis(split: Split) -> pd.Series:
    """The mean of six rows' log distances."""
    known, new = (rows.drop(columns="DATETIME") for rows in (split.train, split.later))
    known, new = ((rows - known.mean()) / (known.std() + 0.01) for rows in (known, new))
    return pd.Series(np.log(LedoitWolf().fit(known).mahalanobis(new))).rolling(6, 1).mean()


def off_its_slot(cycle: str, split: Split) -> pd.Series:
    """The mean of twelve rows' distances from the median of their slot in the day or the week."""
    rows, n = split.rows, len(split.train)
    slots = (rows["timestamp"] - rows["timestamp"][0]) % pd.Timedelta(cycle)
    usual = slots.map(rows["value"][:n].groupby(slots).median())
    return (rows["value"] - usual).abs().rolling(12, 1).mean().fillna(0)[n:]


RIVALS = {
    "hdfs": nearest_session,
    "loans": rarest_step,
    "can-replay": early_frame,
    "can-fuzzed-id": early_frame,
    "web": rare_cells,
    "cloudwalk": payments_so_far,
    "bitcoin-otc": forest_on_counts,
    "skab": shifted_means,
    "batadal": mahalanobis,
    "nab-taxi": lambda split: off_its_slot("7D", split),
    "nab-temperature": lambda split: off_its_slot("7D", split),
    "nab-cpu": lambda split: off_its_slot("1D", split),
}
