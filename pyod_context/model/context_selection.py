"""Choose the context: the column c with the least validation loss -log P(Y | c) - log P(c)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from pyod_context.model.counts import Counts, Frequencies
from pyod_context.model.feature_fitting import fit_features
from pyod_context.model.features import Features
from pyod_context.model.fields import NumberField, quantile_bins
from pyod_context.model.redundancy import find_redundancy
from pyod_context.model.rows import Rows, in_chunks
from pyod_context.model.scorer import Model
from pyod_context.tables.columns import Category, Datetime, Number
from pyod_context.tables.frames import Name
from pyod_context.tables.schema import Encoded, Schema

NO_CONTEXT = "no context"

_BINS = 8
"""Fine enough to show a shift in a number, and coarse enough to count in a small group."""

_MOST_COMPARED = 64
"""Columns that a candidate is tried on. All pairs of a wide table would take quadratic time."""

_CELLS_TO_COUNT, _LEAST_ROWS = 10_000_000, 1_000
"""About a second's counting over all candidates, yet never too few rows to tell them apart."""

_STANDARD_ERRORS = 3
"""The best of hundreds of useless candidates seldom gains this much by chance."""

_LEAST_ACTORS = 16
"""Counted as equally common values. Kinds, such as jobs or services, come to under ten, and their
rarity is evidence. From about 25 customers on, it only tells who is quiet."""

_HABITS = 0.5
"""A chosen context is trusted if the other columns add under this share of what it explains."""

_VALIDATION_SHARE = 0.2
"""The usual split, for when the user gives no validation rows."""


class Contest(NamedTuple):
    """The candidates, and the rows that decide between them."""

    schema: Schema
    train: Encoded
    validation: Encoded | None
    candidates: Sequence[Name]
    number_field: NumberField
    rng: np.random.Generator


class Selection(NamedTuple):
    """The winner, and each candidate with its validation loss, the best first.

    Candidates that other columns determine cannot win, and come last. The winner `is_trusted` if
    rows should be judged within it alone, as within a named context.
    """

    context: tuple[Name, ...]
    losses: tuple[tuple[Name, float], ...] = ()
    is_trusted: bool = True


def by_counts(contest: Contest) -> Selection:
    """In closed form, from pair counts, with numbers in quantile bins.

    Without validation rows each training row is left out in turn, so an ID cannot win. A context
    must beat "no context" by more than chance would.
    """
    schema, train, validation, candidates, _, rng = contest
    budget = _CELLS_TO_COUNT // (max(len(candidates), 1) * min(len(schema.columns), _MOST_COMPARED))
    train = train.take(rng.permutation(len(train.codes))[: max(budget, _LEAST_ROWS)])
    features = fit_features(schema, train, partial(quantile_bins, n_bins=_BINS, closed=True))
    codes, sizes = features.compute(train).codes, np.array(features.code_sizes)
    tested = codes if validation is None else features(validation.take(slice(len(codes)))).codes
    names = np.array([field.name for field in features.codes], object)

    redundancy = find_redundancy(schema, train, [column.name for column in schema.columns])
    # A copy or a sum would count twice. A number that a category determines is its best evidence.
    explained = {n for c in schema.categories for n in redundancy.determined.get(c.name, ())}
    copies = [
        name
        for name in redundancy.redundant
        if redundancy.is_copy(name) or (type(schema[name]) is Number and name not in explained)
    ]
    is_copy = np.array([name in copies for name in names])

    def gain(candidate: Name) -> tuple[np.ndarray, float]:
        """Return each field's mean of log P(y | c) - log P(y), and their sum's standard error."""
        by_field = np.zeros(len(names))
        parts, others = (
            np.flatnonzero(names == candidate),
            np.flatnonzero((names != candidate) & ~is_copy),
        )
        if type(schema[candidate]) is Number:  # A reading does not explain the time.
            others = others[[not isinstance(schema[name], Datetime) for name in names[others]]]
        if not len(others):
            return by_field, 0.0
        others = others[:: -(-len(others) // _MOST_COMPARED)]
        counts = Frequencies.of(
            codes[:, parts], [*sizes[parts]], codes[:, others], [*sizes[others]]
        )
        counts = counts.less_one() if validation is None else counts
        prior = counts.overall.probability(tested[:, others])
        within = counts.surprise(tested[:, parts], tested[:, others], prior)
        gains = -(np.log(prior) + within)
        by_field[others] = gains.mean(axis=0)
        return by_field, gains.sum(axis=1).std() / np.sqrt(len(gains))

    alone = Counts.of(codes, features.code_sizes)
    loss = (alone.less_one() if validation is None else alone).surprise(tested).sum(axis=1).mean()
    # A column that others determine is better checked as a cell than trusted as the context.
    eligible = [name for name in candidates if name not in redundancy.redundant] or candidates
    gains = {name: gain(name) for name in eligible}
    selection = _least(loss, {name: loss - own.sum() for name, (own, _) in gains.items()})
    others = ((name, loss - gain(name)[0].sum()) for name in candidates if name not in eligible)
    selection = selection._replace(losses=(*selection.losses, *others))
    if not selection.context:
        return selection
    own, error = gains.pop(winner := selection.context[0])
    if own.sum() <= _STANDARD_ERRORS * error:
        return selection._replace(context=())
    # Actors are trusted if their habits are most of what there is to know about the other columns.
    is_habit = np.array(
        [name not in (winner, *redundancy.determined.get(winner, ())) for name in names]
    )
    by_others = np.max([np.zeros(len(names)), *(other for other, _ in gains.values())], axis=0)
    explains_most = np.maximum(by_others - own, 0)[is_habit].sum() <= _HABITS * own[is_habit].sum()
    return selection._replace(is_trusted=explains_most and names_actors(schema, train, winner))


@dataclass(frozen=True)
class ByTraining:
    """King et al.'s Algorithm 1: train for one epoch with each candidate, and with none."""

    fit_one_epoch: Callable[[Features, Rows, np.random.Generator], Model]
    most_rows: int
    verbose: bool

    def __call__(self, contest: Contest) -> Selection:
        schema, train, validation, candidates, number_field, rng = contest
        if validation is None:
            order = rng.permutation(len(train.codes))
            held, kept = np.split(order, [round(_VALIDATION_SHARE * len(order))])
            train, validation = train.take(kept), train.take(held)
        tested = validation.take(slice(self.most_rows))

        def loss(*context: Name) -> float:
            features = fit_features(schema, train, number_field, context, trusts_context=True)
            rows, new = features.compute(train), features.compute(tested)
            model = self.fit_one_epoch(features, rows, rng)
            content = in_chunks(model, model.chunk_rows, new).scores
            return float(np.mean(content + context_loss(rows.groups, new.groups)))

        progress = tqdm(candidates, "Choosing the context", disable=not self.verbose)
        selection = _least(loss(), {name: loss(name) for name in progress})
        is_trusted = all(names_actors(schema, train, name) for name in selection.context)
        return selection._replace(is_trusted=is_trusted)


def names_actors(schema: Schema, rows: Encoded, name: Name) -> bool:
    """Whether a column is a category in which no value is common, by its perplexity."""
    return isinstance(schema[name], Category) and are_actors(schema.cells(rows, name)[:, None])


def are_actors(codes: np.ndarray) -> bool:
    """Whether no code in a column, (n, 1), is common."""
    return bool(context_loss(codes, codes).mean() > np.log(_LEAST_ACTORS))


def context_loss(train: np.ndarray, new: np.ndarray) -> np.ndarray:
    """-log P(c) from training counts. An unseen value is as likely as the rarest seen."""
    total = np.zeros(len(new))
    for seen, codes in zip(train.T, new.T, strict=True):
        counts = np.bincount(seen, minlength=codes.max() + 1)
        total -= np.log(np.maximum(counts[codes], counts[counts > 0].min()) / len(seen))
    return total


def _least(without: float, losses: dict[Name, float]) -> Selection:
    ranked = sorted([(NO_CONTEXT, without), *losses.items()], key=lambda entry: entry[1])
    best, least = ranked[0]
    context = (best,) if least < without else ()
    return Selection(context, tuple((name, float(loss)) for name, loss in ranked))
