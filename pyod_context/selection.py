"""Choose the context: the column c with the least validation loss -log P(Y | c) - log P(c)."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from tqdm import tqdm

from pyod_context.features.fields import Binned
from pyod_context.features.frequencies import Frequencies
from pyod_context.features.layout import Layout, NumberField, Rows
from pyod_context.features.model import Model
from pyod_context.table.frames import Name
from pyod_context.table.schema import Encoded, Schema

NO_CONTEXT = "no context"

_BINS = 8
_MOST_COMPARED = 64
_CELLS_TO_COUNT = 10_000_000
_STANDARD_ERRORS = 3
_VALIDATION_SHARE = 0.2


class Selection(NamedTuple):
    context: tuple[Name, ...]
    scores: pd.DataFrame


def by_counts(
    schema: Schema,
    train: Encoded,
    validation: Encoded | None,
    candidates: Sequence[Name],
    rng: np.random.Generator,
) -> Selection:
    """In closed form, from pair counts, with numbers in quantile bins.

    Without validation rows each training row is left out in turn, so an ID cannot win. A context
    must beat "no context" by more than chance would.
    """
    n_columns = len(schema.columns)
    budget = _CELLS_TO_COUNT // (max(len(candidates), 1) * min(n_columns, _MOST_COMPARED))
    train = train.take(rng.permutation(len(train.codes))[: max(budget, 1_000)])
    layout = Layout.fit(schema, train, partial(Binned.fit, n_bins=_BINS, closed=True))
    codes, own = layout(train).codes, validation is None
    tested = codes if validation is None else layout(validation).codes[: len(codes)]
    sizes, names = np.array(layout.code_sizes), np.array([f.name for f in layout.codes], object)

    def gain(candidate: Name) -> np.ndarray:
        """log P(Y | c) - log P(Y) for each tested row."""
        parts, others = np.flatnonzero(names == candidate), np.flatnonzero(names != candidate)
        others = others[:: -(-len(others) // _MOST_COMPARED)]
        counts = Frequencies.of_columns(codes[:, others], list(sizes[others]))
        counts = counts.by_groups(codes[:, parts], list(sizes[parts]), codes[:, others])
        prior = counts.overall(tested[:, others], own=own)
        evidence = counts.evidence(tested[:, parts], tested[:, others], own=own)
        return np.log(evidence.probability(prior) / prior).sum(axis=1)

    alone = Frequencies.of_columns(codes, layout.code_sizes).overall(tested, own=own)
    loss = float(-np.log(alone).sum(axis=1).mean())
    gains = {
        name: (g.mean(), g.std() / np.sqrt(len(g))) for name in candidates for g in [gain(name)]
    }
    selection = _least(loss, {name: loss - mean for name, (mean, _) in gains.items()})
    if any(gains[name][0] <= _STANDARD_ERRORS * gains[name][1] for name in selection.context):
        return selection._replace(context=())
    return selection


def by_training(
    schema: Schema,
    train: Encoded,
    validation: Encoded | None,
    candidates: Sequence[Name],
    rng: np.random.Generator,
    *,
    number_field: NumberField,
    fit_one_epoch: Callable[[Layout, Rows], Model],
    most_rows: int,
    verbose: bool,
) -> Selection:
    """King et al.'s Algorithm 1: train for one epoch with each candidate, and with none."""
    if validation is None:
        order = rng.permutation(len(train.codes))
        held, kept = np.split(order, [round(_VALIDATION_SHARE * len(order))])
        train, validation = train.take(kept), train.take(held)
    tested = validation.take(slice(most_rows))

    def loss(context: tuple[Name, ...]) -> float:
        layout = Layout.fit(schema, train, number_field, context, is_given=True)
        rows, new = layout(train), layout(tested)
        return float(
            np.mean(fit_one_epoch(layout, rows)(new).raw + context_loss(rows.groups, new.groups))
        )

    progress = tqdm(candidates, "Choosing the context", disable=not verbose)
    return _least(loss(()), {name: loss((name,)) for name in progress})


def context_loss(train: np.ndarray, new: np.ndarray) -> np.ndarray:
    """-log P(c) from training counts. An unseen value is as likely as the rarest seen."""
    total = np.zeros(len(new))
    for seen, codes in zip(train.T, new.T, strict=True):
        counts = np.bincount(seen, minlength=codes.max() + 1)
        total -= np.log(np.maximum(counts[codes], counts[counts > 0].min()) / len(seen))
    return total


def _least(without: float, losses: dict[Name, float]) -> Selection:
    scores = pd.DataFrame(
        {
            "candidate": pd.Series([NO_CONTEXT, *losses], dtype=object),
            "validation_loss": [without, *losses.values()],
        }
    ).sort_values("validation_loss", kind="stable")
    context = () if scores.index[0] == 0 else (scores["candidate"].iloc[0],)
    return Selection(context, scores.reset_index(drop=True))
