"""`ConditionalNetwork` in a graph, for fixed choices of what it sees."""

import math
from typing import NamedTuple

import numpy as np
import torch

from pyod_context.export.arrays import concat, dense, log_sum_exp, look_up_each, total
from pyod_context.export.graph import Operand, Tensor
from pyod_context.export.layout import RowTensors
from pyod_context.export.statistics import effect_of
from pyod_context.networks.conditional import ConditionalNetwork
from pyod_context.networks.inputs import INPUT_LIMIT, LOCATION_LIMIT, Inputs
from pyod_context.networks.layers import Dense
from pyod_context.networks.likelihoods import LEAST_SCALE, LOG_SCALE_LIMIT, LOGIT_LIMIT

F32 = np.float32


class Layer(NamedTuple):
    weight: np.ndarray
    bias: np.ndarray | None

    @classmethod
    def of(cls, layer: Dense, copy: int | None = None) -> "Layer":
        def array(tensor: torch.Tensor) -> np.ndarray:
            return (tensor if copy is None else tensor[copy]).numpy()

        return cls(array(layer.weight), None if layer.bias is None else array(layer.bias)[0])

    def outputs(self, kept: slice | np.ndarray) -> "Layer":
        return Layer(self.weight[:, kept], None if self.bias is None else self.bias[kept])

    def __call__(self, x: Tensor) -> Tensor:
        return dense(x, self.weight, self.bias)


class Outputs(NamedTuple):
    """The head's outputs. None stands for no columns."""

    logits: Tensor | None
    parameters: Tensor | None


class NetworkGraph:
    """Builds a network's inputs once, then any number of passes over them."""

    def __init__(self, network: ConditionalNetwork, inputs: Inputs, rows: RowTensors) -> None:
        self.network = network
        self.n_numbers = len(inputs.effects.overall.location)
        self.values = rows.values and rows.values.values.cast(F32)
        self.location = self.log_scale = None
        if rows.groups and self.values and inputs.group_facts:
            self.location, self.log_scale = effect_of(inputs.effects, rows.groups, F32)
        self.residual = (
            self.values - self.location if self.values and self.location else self.values
        )
        starts = network.softmaxes.offsets.numpy()
        tables = [
            table + start
            for table, start in zip(inputs.content_classes.tables, starts, strict=True)
        ]
        self.classes = rows.codes and look_up_each(rows.codes, tables, np.int64)

        context = self._context(inputs, rows)
        self.everything = concat([*context, *self._content(rows)])
        # With no context, a column of zeros carries the number of rows through the first layer.
        self.context = concat(context) if context else self.everything.columns([0]) * 0

    def outputs(self, visible: np.ndarray, judged: np.ndarray) -> Outputs:
        """Each field's outputs, from the pass that judges it. Arguments are (passes, fields)."""
        network, n_logits = self.network, self.network.softmaxes.width
        head = Layer.of(network.head)
        passes = [self._decode(self._encode(seen)) for seen in visible]
        if not network.shape.shared_decoder:
            bounds = np.cumsum([0, *network.widths])
            pieces = [
                head.outputs(slice(bounds[field], bounds[field + 1]))(passes[judge][field])
                for field, judge in enumerate(judged.argmax(axis=0))
            ]
            split = len(pieces) - self.n_numbers
            return Outputs(
                *(concat(part) if part else None for part in (pieces[:split], pieces[split:]))
            )

        def chain(part: slice) -> Tensor | None:
            """Passes add up in one chain of Gemm nodes, with zero weights for fields of others."""
            weight, result = head.outputs(part)
            if not weight.size:
                return None
            summed: Operand | None = result
            for (hidden,), kept in zip(passes, judged.repeat(network.widths, axis=1), strict=True):
                summed = output = dense(hidden, weight * kept[part], summed)
            return output

        return Outputs(chain(slice(n_logits)), chain(slice(n_logits, None)))

    def softmax_terms(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """exp(logit) of each cell's class, and its sum over the field's classes."""
        assert self.classes is not None
        powers = logits.clip(-LOGIT_LIMIT, LOGIT_LIMIT).op("Exp")
        return powers.op(
            "GatherElements", self.classes, axis=1
        ), powers @ self.network.softmaxes.members.numpy()

    def density(self, parameters: Tensor, *, in_context: bool = True) -> Tensor:
        """-log of each number's density."""
        residual, log_scale = (self.residual, self.log_scale) if in_context else (self.values, None)
        assert residual is not None
        k = self.network.shape.n_components
        places = np.arange(self.n_numbers * self.network.widths[-1]).reshape(self.n_numbers, -1)
        if k is None:
            location, own_scale = (parameters.columns(places[:, i]) for i in (0, 1))
            z, scale = _standardise(location, own_scale, residual, log_scale)
            tail = z * z / 3 + 1
            return (scale * tail * tail).op("Log")
        location, own_scale, logits = (
            parameters.columns(part.ravel()).reshape(self.n_numbers, k)
            for part in np.split(places, 3, axis=1)
        )
        each = (self.n_numbers, 1)
        z, scale = _standardise(
            location, own_scale, residual.reshape(*each), log_scale and log_scale.reshape(*each)
        )
        terms = logits.op("LogSoftmax", axis=2) - scale.op("Log") - z * z / 2
        return math.log(2 * math.pi) / 2 - log_sum_exp(terms)

    def _context(self, inputs: Inputs, rows: RowTensors) -> list[Tensor]:
        """In the order of `ConditionalNetwork.context` and `Inputs`."""
        embeddings, parts = self.network.group_embeddings, []
        if rows.groups:
            for part, table in enumerate(inputs.group_classes.tables):
                slot = rows.groups.column(part).look_up(
                    table + int(embeddings.offsets[part]), np.int64
                )
                parts.append(slot.look_up(embeddings.weight.numpy(), F32))
        if rows.covariates:
            values, missing = rows.covariates
            parts += [values.cast(F32).clip(-INPUT_LIMIT, INPUT_LIMIT), 1 - missing.cast(F32)]
        if self.location and self.log_scale:
            parts += [self.location.clip(-LOCATION_LIMIT, LOCATION_LIMIT), self.log_scale]
        if rows.groups:
            parts += [
                rows.groups.column(i).look_up(facts, F32)
                for i, facts in enumerate(inputs.group_facts)
            ]
        return parts

    def _content(self, rows: RowTensors) -> list[Tensor]:
        """In the order of `ConditionalNetwork.encode`."""
        parts = []
        if self.classes:
            embeddings = self.network.content_embeddings
            width = len(embeddings.offsets) * embeddings.weight.shape[1]
            parts.append(self.classes.look_up(embeddings.weight.numpy(), F32).reshape(width))
        if rows.values and self.values and self.residual:
            present = 1 - rows.values.missing.cast(F32)
            parts += [
                x.clip(-INPUT_LIMIT, INPUT_LIMIT) * present for x in (self.values, self.residual)
            ]
            parts.append(present)
        return parts

    def _encode(self, visible: np.ndarray) -> Tensor:
        """Hiding a field is zeroing its rows of the first layer."""
        network = self.network
        first, *others = map(Layer.of, network.encoder)
        if visible.any():
            discrete, numbers = np.split(visible, [len(visible) - self.n_numbers])
            shown = [
                np.ones(network.context_width),
                discrete.repeat(network.shape.embedding_dim),
                np.tile(numbers, 3),
            ]
            x = dense(self.everything, first.weight * np.concatenate(shown)[:, None], first.bias)
        else:
            x = dense(self.context, first.weight[: max(network.context_width, 1)], first.bias)
        x = x.op("Relu")
        for layer in others:
            x = layer(x).op("Relu")
        return Layer.of(network.latent).outputs(slice(network.shape.latent_dim))(x)

    def _decode(self, latent: Tensor) -> list[Tensor]:
        """The last hidden layer of each decoder."""
        network = self.network
        joined = concat([latent, self.context]) if network.context_width else latent
        results = []
        for copy in [None] if network.shape.shared_decoder else range(len(network.widths)):
            x = joined
            for layer in network.decoder:
                x = Layer.of(layer, copy)(x).op("Relu")
            results.append(x)
        return results


def _standardise(
    location: Tensor, own_scale: Tensor, residual: Tensor, log_scale: Tensor | None
) -> tuple[Tensor, Tensor]:
    log_total = total(filter(None, (own_scale, log_scale)))
    scale = log_total.clip(-LOG_SCALE_LIMIT, LOG_SCALE_LIMIT).op("Exp") + LEAST_SCALE
    return (residual - location) / scale, scale
