"""How a table becomes a task: rows to fit on, rows to score, and their labels."""

from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
import pandas as pd

from pyod_context.datasets import list_datasets, load_dataset
from pyod_context.datasets.tables import LABELLED, WITH_CORRECTED_COPY

load = cache(load_dataset)

ODDS = [
    "arrhythmia",
    "cardio",
    "glass",
    "ionosphere",
    "letter",
    "lympho",
    "mnist",
    "musk",
    "optdigits",
    "pendigits",
    "pima",
    "satellite",
    "satimage-2",
    "shuttle",
    "vertebral",
    "vowels",
    "wbc",
]
ADBENCH = ["annthyroid", "cover", "donors", "magic.gamma", "mammography", "PageBlocks", "Waveform"]
SPOTIFY_TEXT = ["track_id", "artists", "album_name", "track_name"]


@dataclass(frozen=True)
class Task:
    """`test` is None where the training rows themselves are ranked."""

    train: pd.DataFrame
    test: pd.DataFrame | None
    labels: np.ndarray
    context: str | list[str] = "auto"
    validation: pd.DataFrame | None = None


@dataclass(frozen=True)
class Log:
    """Events in order of time. Test rows labelled -1 are scored, for their history, but not judged.

    `value` is the column that says what happened. A case is one `window` of a context, and the
    simple rival counts an actor's events in a `burst_window`.
    """

    train: pd.DataFrame
    test: pd.DataFrame
    labels: np.ndarray
    context: str
    value: str
    window: str | int
    burst_window: str = "1min"
    time: str = "time"
    entities: str | None = None

    @property
    def actors(self) -> list[str]:
        return [name for name in (self.context, self.entities) if name]

    @cached_property
    def rows(self) -> pd.DataFrame:
        return pd.concat([self.train, self.test], ignore_index=True)


def split(name: str, seed: int, max_train: int | None = None, max_test: int = 20_000) -> Task:
    """Normal rows go 60/20/20 to training, validation and test, and anomalies all to test.

    A larger test set is cut to a random `max_test` rows, which leaves AUROC unbiased.
    """
    data = load(name)
    rng = np.random.default_rng(seed)
    normal = rng.permutation(np.flatnonzero(data.y == 0))
    train, validation, test = np.split(normal, [int(0.6 * len(normal)), int(0.8 * len(normal))])
    test = rng.permutation(np.concatenate([test, np.flatnonzero(data.y == 1)]))[:max_test]
    rows = data.X.iloc
    return Task(rows[train[:max_train]], rows[test], data.y[test], validation=rows[validation])


def swaps(name: str, context: str, seed: int, max_train: int) -> Task:
    """A quarter of the normal test rows get a random training row's context."""
    task = split(name, seed, max_train)
    rng = np.random.default_rng([seed, 1])
    train = task.train.drop(columns=SPOTIFY_TEXT, errors="ignore")
    test = task.test.loc[task.labels == 0, train.columns].copy()
    true = test[context].to_numpy(object)
    drawn = rng.choice(train[context].to_numpy(object), len(test))
    test[context] = np.where(rng.random(len(test)) < 0.25, drawn, true)
    return Task(train, test, (test[context] != true).to_numpy(int), context)


def whole_table(name: str) -> Task:
    data = load(name)
    return Task(data.X, None, data.y, list(data.context))


def dirty_table(name: str, seed: int, most: int = 20_000) -> Task:
    """Rank the rows of a file with wrong cells. A longer one is cut to a random `most` rows."""
    data = load(name)
    rows = np.sort(np.random.default_rng(seed).permutation(len(data.y))[:most])
    return Task(data.X.iloc[rows], None, data.y[rows])


def uninspected(name: str, seed: int, max_train: int | None = None) -> Task:
    """Fit on the rows without a label, and rank the rows that have one."""
    data = load(name)
    train = np.random.default_rng(seed).permutation(np.flatnonzero(data.y < 0))[:max_train]
    return Task(data.X.iloc[train], data.X[data.y >= 0], data.y[data.y >= 0], list(data.context))


def own_split(name: str, seed: int, most: int = 5_000) -> Task:
    """The publisher's split, each part cut to a random `most` rows."""
    data, rng = load(name), np.random.default_rng(seed)
    is_test = data.notes["is_test"].to_numpy()
    train, test = (rng.permutation(np.flatnonzero(part))[:most] for part in (~is_test, is_test))
    return Task(data.X.iloc[train], data.X.iloc[test], data.y[test])


def alerts(site: str, days: int = 2) -> Log:
    """Train on the first calendar days. `dnsteal` runs through them, and is dropped."""
    data = load(f"alerts-{site}")
    kept = (data.notes["attack"] != "dnsteal").to_numpy()
    is_later = (_day(data.X["time"]) >= days).to_numpy()
    test = kept & is_later
    return Log(data.X[kept & ~is_later], data.X[test], data.y[test], "host", "short", "10min")


def masquerade() -> Log:
    """Train on each user's first 5,000 commands, and judge each later block of 100."""
    data = load("masquerade")
    later = (data.X["position"] >= 5_000).to_numpy()
    return Log(
        data.X[~later], data.X[later], data.y[later], "user", "command", 100, time="position"
    )


def cards() -> Log:
    """The handbook's protocol: train on days 85 to 121, score on to 135, and judge from 129.

    Scenario 2 is left out, since only labels can reveal it.
    """
    data, (day, is_judged) = load("cards"), card_days()
    train, test = data.X[day.between(85, 121)], day.between(122, 135).to_numpy()
    labels = np.where(is_judged & (data.notes["scenario"] != 2), data.y, -1)[test]
    return Log(train, data.X[test], labels, "customer", "terminal", "1D", "1D", entities="terminal")


def card_days(shift: int = 0) -> tuple[pd.Series, pd.Series]:
    """Each payment's day, and whether it is judged: days 129 to 135, but for known cards.

    A card is known to be compromised from eight days after its first fraud on or after day 115.
    Days are counted from day `shift`.
    """
    data = load("cards")
    day, customer = _day(data.X["time"]) - shift, data.X["customer"]
    first_fraud = day[(data.y == 1) & (day >= 115)].groupby(customer).min()
    return day, day.between(129, 135) & ~(day >= customer.map(first_fraud) + 8)


def _day(times: pd.Series) -> pd.Series:
    return (times - times.min().normalize()).dt.days


def _named(prefix: str) -> list[str]:
    return [name.removeprefix(prefix) for name in list_datasets() if name.startswith(prefix)]


def suite_task(key: str, seed: int) -> Task:
    """The task of a key in `SUITES`, such as "swaps/bank"."""
    suite, name = key.split("/")
    if suite == "swaps":
        return swaps(name, _SWAPPED[name], seed, 20_000)
    if suite == "qcad":
        return whole_table(f"qcad-{name}")
    if suite == "odd":
        return own_split(f"odd-{name}", seed)
    if name in WITH_CORRECTED_COPY:
        return dirty_table(name, seed)
    if name == "sales":
        return uninspected(name, seed, 20_000)
    task = split(name, seed, 5_000 if suite == "numeric" else 20_000)
    return replace(task, context=list(load(name).context) or "auto")


_SWAPPED = {
    "bank": "job",
    "census": "att4",
    "cmc": "Husbands_education",
    "u2r": "service",
    "nsl-kdd": "service",
    "spotify": "track_genre",
}
SUITES = {
    "swaps": list(_SWAPPED),
    "qcad": [
        "Concrete",
        "QSRanking",
        "abalone",
        "airfoil",
        "bodyfat",
        "fish",
        "gasEmission",
        "heartFailure",
        "parkinson",
        "toxicity",
    ],
    "mixed": ["sales", "nsl-kdd", "sick", "seismic"],
    "paper": ["bank", "census", "cmc", "sf", "u2r"],
    "numeric": ODDS + ADBENCH,
    "odd": _named("odd-"),
    "raw": [*WITH_CORRECTED_COPY, *LABELLED],
}
HALVES = {
    f"{suite}/{name}": ("design", "unseen")[place % 2]
    for suite, names in SUITES.items()
    for place, name in enumerate(names)
}
"""Every table's key. The model is designed on every other table, and the rest only judge it."""

SITES = _named("alerts-")
