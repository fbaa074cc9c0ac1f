"""Put newer statistics into a fitted state. What was trained stays as it is."""

from dataclasses import replace

from pyod_context.fitting.calibration import grouping_of
from pyod_context.fitting.models.leniency import ceilings
from pyod_context.fitting.models.views import remainders
from pyod_context.fitting.scales import for_new_sizes
from pyod_context.fitting.statistics import Statistics
from pyod_context.fitting.updating.describing import redescribed
from pyod_context.scoring.adjustments.rarity import Rarity
from pyod_context.scoring.adjustments.scales import Scales
from pyod_context.scoring.features import Features
from pyod_context.scoring.fields import Discrete, Lookup
from pyod_context.scoring.fitted import FittedState
from pyod_context.scoring.models.reconstruction import ReconstructionModel
from pyod_context.scoring.models.relative import RelativeModel
from pyod_context.scoring.models.views import ViewModel
from pyod_context.scoring.rows import Rows
from pyod_context.scoring.scorer import Adjustment, Model, Scorer
from pyod_context.scoring.statistics.classes import Classes
from pyod_context.scoring.statistics.counts import padded
from pyod_context.table.columns import Category
from pyod_context.table.schema import Schema


def statistics_of(state: FittedState) -> Statistics:
    """The state is the one place that holds them."""
    model, group_rows = state.scorer.model, state.calibration.training_rows
    if isinstance(model, ViewModel):
        return Statistics(group_rows, model.frequencies, model.tables.effects)
    if isinstance(model, RelativeModel):
        return Statistics(group_rows, model.features.frequencies, model.features.effects)
    features = state.scorer.features
    return Statistics.of(features, features.typical_rows(state.calibration.groups), 0)[0].emptied()


def widened(features: Features, schema: Schema) -> Features:
    """For a schema that has newer codes."""

    def widen(field: Discrete) -> Discrete:
        if not (isinstance(field, Lookup) and isinstance(column := schema[field.name], Category)):
            return field
        newer = (0.0,) * (column.size - field.size)
        return Lookup(field.name, column.size, field.ordinals and field.ordinals + newer)

    groups, codes = (tuple(map(widen, fields)) for fields in (features.groups, features.codes))
    return replace(features, schema=schema, groups=groups, codes=codes)


def restated(state: FittedState, features: Features, statistics: Statistics) -> FittedState:
    before = state.calibration.training_rows

    def readjusted(adjustment: Adjustment) -> Adjustment:
        if isinstance(adjustment, Scales):
            return for_new_sizes(adjustment, before, statistics.group_rows)
        if isinstance(adjustment, Rarity):
            return replace(adjustment, counts=statistics.group_counts)
        return adjustment

    # A strength moves in steps of three, which would shift every score under the threshold.
    frequencies = statistics.frequencies.smoothed(like=statistics_of(state).frequencies)
    statistics = replace(statistics, frequencies=frequencies)
    model = _restated_model(state.scorer.model, features, statistics)
    return replace(
        state,
        scorer=Scorer(features, model, tuple(map(readjusted, state.scorer.adjustments))),
        calibration=replace(state.calibration, training_rows=statistics.group_rows),
        expectations=redescribed(state.expectations, features, statistics, before),
    )


def with_rows(state: FittedState, features: Features, rows: Rows) -> FittedState:
    """Counted in the statistics, and in the groups that `context_thresholds_` lists."""
    state = restated(state, features, statistics_of(state).with_rows(features, rows))
    known = state.calibration.groups, state.calibration.group_rows
    groups, group_rows = grouping_of(features).tally(rows.groups, *known)
    calibration = replace(state.calibration, groups=groups, group_rows=group_rows)
    return replace(state, calibration=calibration)


def _restated_model(model: Model, features: Features, statistics: Statistics) -> Model:
    frequencies, effects = statistics.frequencies, statistics.effects
    if isinstance(model, RelativeModel):
        routes = (
            padded(model.routes, features.group_sizes[0]) if len(model.routes) else model.routes
        )
        relative = replace(model.features, frequencies=frequencies, effects=effects)
        return replace(model, features=relative, routes=routes)
    if isinstance(model, ReconstructionModel):
        classes = _widened(model.one_hot.classes, features.code_sizes)
        return replace(model, one_hot=replace(model.one_hot, classes=classes))
    assert isinstance(model, ViewModel)
    described = zip(model.tables.ordinals, features.group_sizes, strict=False)
    tables = replace(
        model.tables,
        group_classes=_widened(model.tables.group_classes, features.group_sizes),
        content_classes=_widened(model.tables.content_classes, features.code_sizes),
        effects=effects,
        group_rows=statistics.group_rows[: len(frequencies.parts)],
        ordinals=tuple(padded(old, size) if len(old) else old for old, size in described),
    )
    counts, leniency = frequencies.overall, model.leniency
    return replace(
        model,
        tables=tables,
        frequencies=frequencies,
        remainders=remainders(counts, tables.content_classes),
        leniency=leniency and replace(leniency, ceilings=ceilings(features, counts)),
    )


def _widened(classes: Classes, sizes: list[int]) -> Classes:
    return Classes(tuple(map(padded, classes.tables, sizes)))
