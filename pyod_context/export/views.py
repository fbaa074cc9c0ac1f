"""`ViewModel` in a graph: CWAE, CVAE and CMDN."""

import math

import numpy as np
import torch

from pyod_context.export.arrays import concat, dense, project, total
from pyod_context.export.graph import Tensor
from pyod_context.export.layout import Numbers, RowTensors, ScoredTensors
from pyod_context.export.network import F32, NetworkGraph, Outputs
from pyod_context.export.statistics import surprise_in_context
from pyod_context.features.fields import FARTHEST
from pyod_context.features.layout import Rows
from pyod_context.features.prototypes import LARGEST_LOG, SOFTENING, Prototypes
from pyod_context.networks.views import ViewModel

_MOST_TABULATED = 2**18


def convert_views(model: ViewModel, rows: RowTensors) -> ScoredTensors:
    network, layout = NetworkGraph(model.network, model.inputs, rows), model.layout
    unused = Outputs(None, None)
    row = network.outputs(model.visible, model.judged) if len(model.visible) else unused
    context = _from_context(model, network, rows) if model.weights.context.any() else unused
    fields = [
        rows.codes
        and _categories(model, network, rows.groups, rows.codes, row.logits, context.logits),
        rows.values and _numbers(model, network, rows.values, row.parameters, context.parameters),
    ]
    cells = project(concat(fields), layout.owners(layout.content))
    if model.prototypes:
        points = _points(model.prototypes, [*filter(None, (rows.covariates, rows.values))])
        owners = layout.owners(layout.covariates + layout.values)
        cells = dense(_distances(model.prototypes, points), model.prototype_weight * owners, cells)
    return ScoredTensors(cells.reduce("Sum"), cells)


def _from_context(model: ViewModel, network: NetworkGraph, rows: RowTensors) -> Outputs:
    """The outputs with all content hidden: a table, if the context takes few values."""
    layout, nothing = model.layout, np.zeros((1, len(model.usual)))
    size = math.prod(layout.group_sizes)
    if (
        rows.groups is None
        or layout.covariates
        or len(layout.groups) > 1
        or size * sum(model.network.widths) > _MOST_TABULATED
    ):
        return network.outputs(nothing, nothing + 1)
    empty = (
        np.zeros((size, len(fields)), int)
        for fields in (layout.covariates, layout.codes, layout.values)
    )
    batch = model.inputs(Rows(np.arange(size)[:, None], *empty))
    table = model.network.outputs(batch, torch.from_numpy(nothing)).numpy()
    parts = np.split(table, [model.network.softmaxes.width], axis=1)
    return Outputs(
        *(rows.groups.column(0).look_up(part, F32) if part.size else None for part in parts)
    )


def _categories(
    model: ViewModel,
    network: NetworkGraph,
    groups: Tensor | None,
    codes: Tensor,
    row: Tensor | None,
    context: Tensor | None,
) -> Tensor:
    frequencies, n = model.frequencies, len(model.layout.codes)
    weights, flat = [weight[:n] for weight in model.weights], codes + frequencies.offsets
    # Whatever depends on the code alone is one table.
    row_weight, _, overall_weight, usual = (
        np.repeat(x, model.layout.code_sizes) for x in (*weights, model.usual[:n])
    )
    fixed = (
        row_weight * model.remainders
        - overall_weight * np.log(frequencies.share(frequencies.counts))
        - usual
    )
    terms = [flat.look_up(fixed, F32)]
    if row:
        # A network that sees the cell has losses near 1e-6, too fine for float32 to divide by.
        is_copying = (model.visible * model.judged).any()
        own, whole = network.softmax_terms(row.cast(np.float64) if is_copying else row)
        terms.append((whole / own).op("Log").cast(F32) * weights[0])
    if context:
        own, whole = network.softmax_terms(context)
        prior = own / whole
        if model.remainders.any():
            prior *= flat.look_up(np.exp(-model.remainders), F32)
        terms.append(surprise_in_context(frequencies, groups, flat, prior) * weights[1])
    return total(terms)


def _numbers(
    model: ViewModel,
    network: NetworkGraph,
    values: Numbers,
    row: Tensor | None,
    context: Tensor | None,
) -> Tensor:
    n = len(model.layout.codes)
    weights = [weight[n:] for weight in model.weights]
    terms = [
        network.density(outputs) * weight
        for outputs, weight in zip((row, context), weights, strict=False)
        if outputs
    ]
    if weights[2].any():
        parameters = model.overall_outputs[:, model.network.softmaxes.width :]
        terms.append(network.density(terms[0].like(parameters), in_context=False) * weights[2])
    return values.missing.select(model.if_missing, total(terms) - model.usual[n:])


def _points(prototypes: Prototypes, numbers: list[Numbers]) -> Tensor:
    values, missing = (concat(tensors) for tensors in zip(*numbers, strict=True))
    squashed = values * prototypes.spread + prototypes.centre
    units = squashed.op("Sign") * (squashed.op("Abs").op("Min", LARGEST_LOG).op("Exp") - 1)
    points = ((units - prototypes.mean) / prototypes.deviation).clip(-FARTHEST, FARTHEST)
    return missing.select(0, points).cast(F32)


def _distances(prototypes: Prototypes, points: Tensor) -> Tensor:
    centres = prototypes.rows
    closeness = dense(points, centres.T, -(centres**2).sum(axis=1) / 2)
    gaps = points - closeness.op("ArgMax", dtype=np.int64, axis=1, keepdims=0).look_up(centres, F32)
    squares = gaps * gaps
    return squares / (squares.reduce("Sum", keepdims=True) + SOFTENING).op("Sqrt")
