"""`RelativeModel` in a graph: ContextWrapper and CADI."""

from collections.abc import Callable

import numpy as np

from pyod_context.detectors.wrapper import RelativeModel
from pyod_context.export.arrays import concat, project, total
from pyod_context.export.graph import Tensor
from pyod_context.export.layout import Numbers, RowTensors, ScoredTensors
from pyod_context.export.statistics import effect_of, surprise_in_context
from pyod_context.features.relative import USUAL_DISTANCE, Relative


def convert_relative(
    model: RelativeModel, rows: RowTensors, convert_member: Callable[[object, Tensor], Tensor]
) -> ScoredTensors:
    surprise = rows.codes and _surprise(model.relative, rows.groups, rows.codes)
    distance = rows.values and _distance(model.relative, rows.groups, rows.values)
    nats = concat(
        [surprise, distance and 2 * (distance * distance / 6 + 1).op("Log") - USUAL_DISTANCE]
    )
    greatest = nats.reduce("Max", keepdims=True) if model.relative.n_fields > 1 else None
    features = concat([surprise, distance, greatest]).cast(np.float32).cast(np.float64)
    cells = project(nats, model.layout.owners(model.layout.content))
    if rows.groups is None or len(model.members) == 1:
        return ScoredTensors(convert_member(model.members[0], features), cells)

    route = rows.groups.column(0).look_up(model.routes, np.int64)
    # Every member also gets the first row, since some operators fail on no rows.
    is_first = (route * 0 + 1).op("CumSum", 0).equals(1)
    terms = []
    for number, member in enumerate(model.members):
        is_own = route.equals(number)
        chosen = is_own.op("Or", is_first)
        scores = convert_member(member, features.op("Compress", chosen, axis=0))
        place = chosen.cast(np.int64).op("CumSum", 0) - 1
        aligned = scores * model.stretches[number] + model.shifts[number]
        terms.append(is_own.select(aligned.op("Gather", place), 0))
    return ScoredTensors(total(terms), cells)


def _surprise(relative: Relative, groups: Tensor | None, codes: Tensor) -> Tensor:
    frequencies = relative.frequencies
    flat = codes + frequencies.offsets
    overall = flat.look_up(frequencies.share(frequencies.counts), np.float64)
    return surprise_in_context(frequencies, groups, flat, overall) - relative.usual


def _distance(relative: Relative, groups: Tensor | None, numbers: Numbers) -> Tensor:
    overall = relative.effects.overall
    if groups is None:
        return numbers.missing.select(
            0, (numbers.values - overall.location) / np.exp(overall.log_scale)
        )
    location, log_scale = effect_of(relative.effects, groups, np.float64)
    distance = (numbers.values - (location + overall.location)) / (
        log_scale + overall.log_scale
    ).op("Exp")
    return numbers.missing.select(0, distance)
