"""The trained network behind CWAE, CVAE and CMDN: P(content | context, the visible content)."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pyod_context.arrays import Array, dense, look_up, narrow, reshape_rows
from pyod_context.scoring import densities
from pyod_context.scoring.models.evidence import INPUT_LIMIT, Evidence
from pyod_context.scoring.models.layer import Layer
from pyod_context.scoring.statistics.counts import offsets_of
from pyod_context.state.codec import stored


class Embedded(NamedTuple):
    """The encoder's input: all of it, and its first columns, which describe the context."""

    everything: Array
    context: Array


class Outputs(NamedTuple):
    """The head's outputs: the categories' logits, and the numbers' parameters."""

    logits: Array
    parameters: Array


@stored("embeddings")
@dataclass(frozen=True)
class Embeddings:
    """A table for each field, end to end: (all classes, width)."""

    sizes: tuple[int, ...]
    weight: np.ndarray

    def __call__(self, classes: Array) -> Array:
        found = look_up(self.weight, classes + offsets_of(self.sizes))
        return reshape_rows(found, len(self.sizes) * self.weight.shape[1])


@stored("network")
@dataclass(frozen=True)
class Network:
    """Embeddings, an encoder, and decoders that take the latent joined with the context.

    Attributes
    ----------
    latent
        Its first `latent_dim` outputs are the latent's mean. Any others serve training alone.
    decoders
        One for all content fields, or one for each.
    n_components
        Gaussians in each number's mixture. None gives one Student's t.
    """

    groups: Embeddings
    content: Embeddings
    n_values: int
    encoder: tuple[Layer, ...]
    latent: Layer
    latent_dim: int
    decoders: tuple[tuple[Layer, ...], ...]
    head: Layer
    n_components: int | None

    def precision(self, x: Array) -> Array:
        """A Gaussian's z² magnifies float32's rounding without bound. A t's log z² does not."""
        return x.astype(np.float64) if self.n_components else narrow(x)

    def embed(self, evidence: Evidence) -> Embedded:
        context = np.hstack([self.precision(self.groups(evidence.groups)), evidence.facts])
        numbers = (
            x.clip(-INPUT_LIMIT, INPUT_LIMIT) * evidence.present
            for x in (evidence.values, evidence.values - evidence.location)
        )
        content = self.precision(self.content(evidence.classes))
        return Embedded(np.hstack([context, content, *numbers, evidence.present]), context)

    def category_surprise(self, logits: Array, classes: Array) -> Array:
        return densities.softmaxes(logits, classes + offsets_of(self.content.sizes), self._members)

    def number_surprise(
        self, parameters: Array, residual: Array, log_scale: Array | float = 0.0
    ) -> Array:
        if self.n_components is None:
            return densities.scaled_student(parameters, residual, log_scale, self.n_values)
        return densities.gaussian_mixture(
            parameters, residual, log_scale, self.n_values, self.n_components
        )

    def locations(self, parameters: Array) -> Array:
        """Where each number is expected, from its context's own location."""
        if self.n_components is None:
            return parameters[:, 0 : 2 * self.n_values : 2]
        return densities.mixture_means(parameters, self.n_values, self.n_components)

    def split(self, outputs: Array) -> Outputs:
        return Outputs(outputs[:, : self.n_logits], outputs[:, self.n_logits : sum(self.widths)])

    @cached_property
    def n_logits(self) -> int:
        return sum(self.content.sizes)

    @cached_property
    def widths(self) -> list[int]:
        """How many of the head's outputs each content field has."""
        return [*self.content.sizes, *[parameters_of_a_number(self.n_components)] * self.n_values]

    @cached_property
    def input_fields(self) -> np.ndarray:
        """The content field behind each of the encoder's inputs that follow the context's."""
        n_discrete = len(self.content.sizes)
        embedded = np.arange(n_discrete).repeat(self.content.weight.shape[1])
        return np.append(embedded, np.tile(n_discrete + np.arange(self.n_values), 3))

    @cached_property
    def context_width(self) -> int:
        return len(self.encoder[0].weight) - len(self.input_fields)

    @cached_property
    def _members(self) -> np.ndarray:
        return np.eye(len(self.content.sizes)).repeat(self.content.sizes, axis=0)


class Passes:
    """A network run a few times. Each pass sees some fields, and predicts some.

    `visible` and `judged` are (passes, fields), and each field is judged by one pass. Hiding a
    field is zeroing its rows of the first layer, which is done here, once.
    """

    def __init__(self, network: Network, visible: np.ndarray, judged: np.ndarray) -> None:
        self._network, self._judges = network, judged.argmax(axis=0)
        self._first_layers = [self._showing(fields) for fields in visible]
        kept = judged.repeat(network.widths, axis=1)
        self._head_weights = [network.head.weight * outputs for outputs in kept]

    def __call__(self, embedded: Embedded) -> Outputs:
        network = self._network
        joined = [self._encode(first, embedded) for first in self._first_layers]
        if len(network.decoders) == 1:
            hidden = [_through(network.decoders[0], x) for x in joined]
            parts = slice(network.n_logits), slice(network.n_logits, None)
            return Outputs(*(self._shared_head(hidden, part) for part in parts))
        bounds = pairwise(np.cumsum([0, *network.widths]))
        pieces = [
            network.head.outputs(slice(*outputs))(_through(decoder, joined[judge]))
            for outputs, decoder, judge in zip(bounds, network.decoders, self._judges, strict=True)
        ]
        return network.split(np.hstack(pieces))

    def _showing(self, visible: np.ndarray) -> Layer:
        first, width = self._network.encoder[0], self._network.context_width
        if width and not visible.any():
            return replace(first, weight=first.weight[:width])
        shown = np.append(np.ones(width), visible[self._network.input_fields])
        return replace(first, weight=first.weight * shown[:, None])

    def _encode(self, first: Layer, embedded: Embedded) -> Array:
        network = self._network
        x = embedded.context if len(first.weight) == network.context_width else embedded.everything
        hidden = _through((first, *network.encoder[1:]), x)
        latent = network.latent.outputs(slice(network.latent_dim))(hidden)
        return np.hstack([latent, embedded.context])

    def _shared_head(self, hidden: list[Array], part: slice) -> Array:
        """The passes add up, each with zero weights for the fields that others judge."""
        head = self._network.head.outputs(part)
        if not head.weight.size:
            return hidden[0][:, :0]
        total = dense(hidden[0], self._head_weights[0][:, part], head.bias)
        for x, weight in zip(hidden[1:], self._head_weights[1:], strict=True):
            total = dense(x, weight[:, part], total)
        return total


def parameters_of_a_number(n_components: int | None) -> int:
    """A location and a log scale, and in a mixture a logit too, for each component."""
    return 3 * n_components if n_components else 2


def _through(layers: tuple[Layer, ...], x: Array) -> Array:
    for layer in layers:
        x = layer.relu(x)
    return x
