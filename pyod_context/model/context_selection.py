"""Choose the context: the column c with the lowest validation loss -log P(Y | c) - log P(c).

Y is the other columns. `FitPlan` passes a `SelectionTask` to one of two methods and gets a
`Selection` back. `by_counts` is the default, and `ByTraining` is the published method.
"""

import math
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
"""The name under which the model without a context is listed among the candidates."""

_N_BINS = 8
"""The number of quantile bins for a numeric column: enough to show a shift, and few enough to count
in a small group."""

_MAX_COMPARED_COLUMNS = 64
"""A candidate is tried on this many columns at most. All pairs would take quadratic time."""

_CELLS_TO_COUNT = 10_000_000
"""The most cells to count for all candidates together, which takes about a second."""

_MIN_ROWS = 1_000
"""The fewest rows to sample, whatever `_CELLS_TO_COUNT` allows. Fewer could not tell the candidates
apart."""

_MIN_STANDARD_ERRORS = 3
"""The standard errors by which the best candidate must beat "no context". The best of hundreds of
useless candidates seldom does so by chance."""

_MIN_ACTOR_PERPLEXITY = 16
"""The perplexity above which a category is taken to identify actors, such as customers. Kinds, such
as jobs or services, come to under ten, and their rarity is evidence. From about 25 customers on,
rarity only tells who is quiet."""

_MAX_EXTRA_GAIN = 0.5
"""The most log-likelihood that other candidates may add, as a share of the chosen context's gain,
for rows to be compared only within that context."""

_VALIDATION_SHARE = 0.2
"""The share of the rows that is held out if the user gives no validation rows."""


class SelectionTask(NamedTuple):
    """The input of a selection method: the candidate columns, and the rows to compare them on."""

    schema: Schema
    train: Encoded
    validation: Encoded | None
    candidates: Sequence[Name]
    number_field: NumberField
    rng: np.random.Generator


class Selection(NamedTuple):
    """The chosen context, or () for none, and each candidate's validation loss, best first.

    Candidates that other columns determine cannot win, and come last. The winner `is_trusted` if
    rows should be compared only within it, as within a named context.
    """

    context: tuple[Name, ...]
    losses: tuple[tuple[Name, float], ...] = ()
    is_trusted: bool = True


def by_counts(contest: SelectionTask) -> Selection:
    """Choose the context in closed form, from pair counts with numbers in quantile bins.

    Without validation rows the loss is leave-one-out, so an ID cannot win. The winner must beat "no
    context" by more than chance would.
    """
    schema, train, validation, candidates, _, rng = contest
    budget = _CELLS_TO_COUNT // (
        max(len(candidates), 1) * min(len(schema.columns), _MAX_COMPARED_COLUMNS)
    )
    train = train.take(rng.permutation(len(train.codes))[: max(budget, _MIN_ROWS)])
    features = fit_features(schema, train, partial(quantile_bins, n_bins=_N_BINS, closed=True))
    codes = features.compute(train).codes
    sizes = np.array(features.code_sizes)
    tested = codes if validation is None else features(validation.take(slice(len(codes)))).codes
    names = np.array([field.name for field in features.codes], object)

    redundancy = find_redundancy(schema, train, [column.name for column in schema.columns])
    # A copy or a sum would count twice, so it is not predicted. A number that a category
    # determines is kept, since it is the best evidence for that category.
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
        parts = np.flatnonzero(names == candidate)
        others = np.flatnonzero((names != candidate) & ~is_copy)
        # A number gets no credit for predicting a time: the clock explains a reading, not the
        # other way round.
        if type(schema[candidate]) is Number:
            others = others[[not isinstance(schema[name], Datetime) for name in names[others]]]
        if not len(others):
            return by_field, 0.0
        others = others[:: math.ceil(len(others) / _MAX_COMPARED_COLUMNS)]
        counts = Frequencies.of(
            codes[:, parts], [*sizes[parts]], codes[:, others], [*sizes[others]]
        )
        counts = counts.leave_one_out() if validation is None else counts
        prior = counts.overall.probability(tested[:, others])
        within = counts.surprise(tested[:, parts], tested[:, others], prior)
        gains = -(np.log(prior) + within)
        by_field[others] = gains.mean(axis=0)
        return by_field, gains.sum(axis=1).std() / np.sqrt(len(gains))

    marginal = Counts.of(codes, features.code_sizes)
    if validation is None:
        marginal = marginal.leave_one_out()
    loss = marginal.surprise(tested).sum(axis=1).mean()
    # A column that others determine is better checked as a cell than trusted as the context.
    eligible = [name for name in candidates if name not in redundancy.redundant] or candidates
    gains = {name: gain(name) for name in eligible}
    selection = _rank_candidates(
        loss, {name: loss - field_gains.sum() for name, (field_gains, _) in gains.items()}
    )
    others = ((name, loss - gain(name)[0].sum()) for name in candidates if name not in eligible)
    selection = selection._replace(losses=(*selection.losses, *others))
    if not selection.context:
        return selection
    winner = selection.context[0]
    field_gains, error = gains.pop(winner)
    if field_gains.sum() <= _MIN_STANDARD_ERRORS * error:
        return selection._replace(context=())
    # Trust the winner if it identifies actors, and no other candidate predicts the columns much
    # better. The columns that the winner determines say nothing of that, and are left out.
    is_compared = np.array(
        [name not in (winner, *redundancy.determined.get(winner, ())) for name in names]
    )
    by_others = np.max([np.zeros(len(names)), *(other for other, _ in gains.values())], axis=0)
    extra_gain = np.maximum(by_others - field_gains, 0)[is_compared].sum()
    explains_most = extra_gain <= _MAX_EXTRA_GAIN * field_gains[is_compared].sum()
    return selection._replace(is_trusted=explains_most and names_actors(schema, train, winner))


@dataclass(frozen=True)
class ByTraining:
    """King et al.'s Algorithm 1: train for one epoch with each candidate, and with none.

    Each model is evaluated on at most `most_rows` validation rows.
    """

    fit_one_epoch: Callable[[Features, Rows, np.random.Generator], Model]
    most_rows: int
    verbose: bool

    def __call__(self, contest: SelectionTask) -> Selection:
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
        selection = _rank_candidates(loss(), {name: loss(name) for name in progress})
        is_trusted = all(names_actors(schema, train, name) for name in selection.context)
        return selection._replace(is_trusted=is_trusted)


def names_actors(schema: Schema, rows: Encoded, name: Name) -> bool:
    """Return whether a column is a category with many values and no common one, such as an ID."""
    return isinstance(schema[name], Category) and are_actors(schema.cells(rows, name)[:, None])


def are_actors(codes: np.ndarray) -> bool:
    """Return whether a column of codes, (n, 1), is varied enough to be IDs, by its perplexity."""
    return bool(context_loss(codes, codes).mean() > np.log(_MIN_ACTOR_PERPLEXITY))


def context_loss(train: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Return -log P(c) of `new` rows by `train` counts. An unseen value counts as the rarest."""
    total = np.zeros(len(new))
    for seen, codes in zip(train.T, new.T, strict=True):
        counts = np.bincount(seen, minlength=codes.max() + 1)
        total -= np.log(np.maximum(counts[codes], counts[counts > 0].min()) / len(seen))
    return total


def _rank_candidates(baseline: float, losses: dict[Name, float]) -> Selection:
    """Rank the candidates by loss, and pick the best if it beats having no context."""
    ranked = sorted([(NO_CONTEXT, baseline), *losses.items()], key=lambda entry: entry[1])
    best, best_loss = ranked[0]
    context = (best,) if best_loss < baseline else ()
    return Selection(context, tuple((name, float(loss)) for name, loss in ranked))
