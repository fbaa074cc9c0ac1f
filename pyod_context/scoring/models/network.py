"""The trained network behind CWAE, CVAE and CMDN: P(content | context, the visible content)."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pyod_context.arrays import Array, dense, narrow
from pyod_context.scoring import densities
from pyod_context.scoring.models.embeddings import Embeddings
from pyod_context.scoring.models.evidence import INPUT_LIMIT, Evidence
from pyod_context.scoring.models.layer import Layer
from pyod_context.state.codec import stored


class Embedded(NamedTuple):
    """The input of `Network.first`: all of it, and its first columns, the context's."""

    everything: Array
    context: Array


class Outputs(NamedTuple):
    """The head's outputs: the categories' logits, and the numbers' parameters."""

    logits: Array
    parameters: Array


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
        context = np.hstack([self.groups(evidence.groups, self.precision), evidence.facts])
        numbers = (
            x.clip(-INPUT_LIMIT, INPUT_LIMIT) * evidence.present
            for x in (evidence.values, evidence.values - evidence.location)
        )
        content = self.content.compact(evidence.classes, self.precision)
        return Embedded(np.hstack([context, content, *numbers, evidence.present]), context)

    def number_surprise(
        self, parameters: Array, residual: Array, log_scale: Array | float = 0.0
    ) -> Array:
        if self.n_components is None:
            return densities.scaled_student(parameters, residual, log_scale, self.n_values)
        return densities.gaussian_mixture(
            parameters, residual, log_scale, self.n_values, self.n_components
        )

    def log_scales(self, parameters: Array, log_scale: Array) -> Array:
        """How widely each number is expected to spread."""
        if self.n_components is None:
            return np.log(densities.student_scale(parameters, log_scale, self.n_values))
        return densities.mixture_log_scales(parameters, log_scale, self.n_values, self.n_components)

    def locations(self, parameters: Array) -> Array:
        """Where each number is expected, from its context's own location."""
        if self.n_components is None:
            return parameters[:, 0 : 2 * self.n_values : 2]
        return densities.mixture_means(parameters, self.n_values, self.n_components)

    @cached_property
    def widths(self) -> list[int]:
        """How many of the head's outputs each content field has."""
        return [*self.content.sizes, *[parameters_of_a_number(self.n_components)] * self.n_values]

    @cached_property
    def first(self) -> Layer:
        """The encoder's first layer, as it takes what `embed` gives."""
        layer = self.encoder[0]
        ends = [self.context_width, len(layer.weight) - 3 * self.n_values]
        context, content, numbers = np.split(layer.weight, ends)
        return replace(layer, weight=np.vstack([context, self.content.absorbed(content), numbers]))

    @cached_property
    def input_fields(self) -> np.ndarray:
        """The content field behind each of its inputs that follow the context's."""
        numbers = len(self.content.sizes) + np.arange(self.n_values)
        return np.append(self.content.compact_fields, np.tile(numbers, 3))

    @cached_property
    def context_width(self) -> int:
        content = len(self.content.sizes) * self.content.width + 3 * self.n_values
        return len(self.encoder[0].weight) - content


class Passes:
    """A network run a few times. Each pass sees some fields, and predicts some.

    `visible` and `judged` are (passes, fields), and each field is judged by one pass. Hiding a
    field is dropping its rows of the first layer, which is done here, once. A pass computes only
    the logits that it judges, so they lie side by side in the order of the passes.
    """

    def __init__(self, network: Network, visible: np.ndarray, judged: np.ndarray) -> None:
        self._network, self._judges = network, judged.argmax(axis=0)
        self._shown = [self._showing(fields) for fields in visible]
        sizes, n = network.content.sizes, len(network.content.sizes)
        order = np.argsort(self._judges[:n], kind="stable")
        self._fields = order.repeat(np.array(sizes, int)[order])
        self._offsets = np.array([np.argmax(self._fields == field) for field in range(n)], int)
        owners = np.arange(len(network.widths)).repeat(network.widths)
        is_logit = owners < n
        self._logit_heads = [network.head.outputs(is_logit & (own[owners] > 0)) for own in judged]
        self._number_head = network.head.outputs(~is_logit)
        self._number_weights = [self._number_head.weight * own[owners[~is_logit]] for own in judged]

    def __call__(self, embedded: Embedded) -> Outputs:
        joined = [self._encode(*shown, embedded) for shown in self._shown]
        if len(self._network.decoders) > 1:
            return self._from_own_decoders(joined)
        hidden = [_through(self._network.decoders[0], x) for x in joined]
        logits = [
            head(x) for head, x in zip(self._logit_heads, hidden, strict=True) if head.weight.size
        ]
        return Outputs(np.hstack([hidden[0][:, :0], *logits]), self._parameters(hidden))

    def category_surprise(self, logits: Array, classes: Array) -> Array:
        return densities.softmaxes(logits, classes + self._offsets, self._members)

    @cached_property
    def _members(self) -> np.ndarray:
        return (self._fields[:, None] == np.arange(len(self._offsets))).astype(float)

    def _showing(self, visible: np.ndarray) -> tuple[np.ndarray, Layer]:
        """Which inputs a pass takes, and its first layer. Without any, it takes one for nothing."""
        network = self._network
        is_shown = np.append(np.ones(network.context_width), visible[network.input_fields])
        inputs = np.flatnonzero(is_shown) if is_shown.any() else np.zeros(1, int)
        weight = network.first.weight * is_shown[:, None]
        return inputs, replace(network.first, weight=weight[inputs])

    def _encode(self, inputs: np.ndarray, first: Layer, embedded: Embedded) -> Array:
        network = self._network
        is_context = len(inputs) == network.context_width
        x = embedded.context if is_context else embedded.everything[:, inputs]
        hidden = _through((first, *network.encoder[1:]), x)
        latent = network.latent.outputs(slice(network.latent_dim))(hidden)
        return np.hstack([latent, embedded.context])

    def _from_own_decoders(self, joined: list[Array]) -> Outputs:
        network, n = self._network, len(self._offsets)
        pieces = [
            network.head.outputs(slice(*outputs))(_through(decoder, joined[judge]))
            for outputs, decoder, judge in zip(
                pairwise(np.cumsum([0, *network.widths])),
                network.decoders,
                self._judges,
                strict=True,
            )
        ]
        logits, none = [pieces[field] for field in np.argsort(self._offsets)], joined[0][:, :0]
        return Outputs(np.hstack([none, *logits]), np.hstack([none, *pieces[n:]]))

    def _parameters(self, hidden: list[Array]) -> Array:
        """The passes add up, each with zero weights for the numbers that others judge."""
        terms = [(x, w) for x, w in zip(hidden, self._number_weights, strict=True) if w.any()]
        total = self._number_head.bias
        for x, weight in terms:
            total = dense(x, weight, total)
        return total if terms and total is not None else hidden[0][:, :0]


def parameters_of_a_number(n_components: int | None) -> int:
    """A location and a log scale, and in a mixture a logit too, for each component."""
    return 3 * n_components if n_components else 2


def _through(layers: tuple[Layer, ...], x: Array) -> Array:
    for layer in layers:
        x = layer.relu(x)
    return x
