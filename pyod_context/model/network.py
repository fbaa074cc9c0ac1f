"""One trained linear layer.

Classes as the inputs of a network.

Negative log-likelihoods, in nats. `fitting/torch/likelihoods.py` trains on the same.

The trained network behind CWAE, CVAE and CMDN: P(content | context, the visible content).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from pyod_context.export.arrays import Array, dense, look_up, narrow, reshape_rows
from pyod_context.model.counts import offsets_of
from pyod_context.model.evidence import INPUT_LIMIT, Evidence
from pyod_context.storage.codec import stored


@stored("layer")
@dataclass(frozen=True)
class Layer:
    """x @ weight + bias."""

    weight: np.ndarray
    bias: np.ndarray | None

    def __call__(self, x: Array) -> Array:
        return dense(x, self.weight, self.bias)

    def relu(self, x: Array) -> Array:
        return np.maximum(self(x), 0)

    def outputs(self, kept: slice | np.ndarray) -> Self:
        bias = None if self.bias is None else self.bias[kept]
        return replace(self, weight=self.weight[:, kept], bias=bias)


@stored("embeddings")
@dataclass(frozen=True)
class Embeddings:
    """A table for each field, end to end: (all classes, width).

    A field with few classes is cheaper as an indicator of each class, with its table multiplied
    into the next layer: `compact(classes) @ absorbed(w)` is `self(classes) @ w`.
    """

    sizes: tuple[int, ...]
    weight: np.ndarray

    def __call__(self, classes: Array, precision: Callable[[Array], Array]) -> Array:
        return self._embedded(classes, self._offsets, precision)

    def compact(self, classes: Array, precision: Callable[[Array], Array]) -> Array:
        """The indicators of the small fields, then the embeddings of the others."""
        fields, own_classes = self._indicated
        indicators = precision(precision(classes)[:, fields] == own_classes)
        embedded = self._embedded(classes[:, self._large], self._offsets[self._large], precision)
        return np.hstack([indicators, embedded])

    def absorbed(self, weight: np.ndarray) -> np.ndarray:
        """The rows of a layer that take the embeddings, as rows that take `compact`."""
        by_field = weight.reshape(len(self.sizes), self.width, weight.shape[1])
        fields, own_classes = self._indicated
        found = self.weight[self._offsets[fields] + own_classes]
        return np.vstack([np.einsum("ij,ijk->ik", found, by_field[fields]), *by_field[self._large]])

    @property
    def width(self) -> int:
        return self.weight.shape[1]

    @property
    def compact_fields(self) -> np.ndarray:
        """The field behind each column of `compact`."""
        return np.append(self._indicated[0], self._large.repeat(self.width))

    def _embedded(
        self, classes: Array, offsets: np.ndarray, precision: Callable[[Array], Array]
    ) -> Array:
        found = precision(look_up(self.weight, classes + offsets))
        return reshape_rows(found, len(offsets) * self.width)

    @cached_property
    def _offsets(self) -> np.ndarray:
        return offsets_of(self.sizes)

    @cached_property
    def _large(self) -> np.ndarray:
        """An indicator saves a look-up too, so it pays until there are twice as many."""
        return np.flatnonzero(np.array(self.sizes) > 2 * self.width)

    @cached_property
    def _indicated(self) -> tuple[np.ndarray, np.ndarray]:
        """The field and class of each indicator. An embedding of zeros needs none, if others do."""
        fields = np.arange(len(self.sizes)).repeat(self.sizes)
        is_needed = self.weight.any(axis=1) | (not self.weight.any())
        places = np.flatnonzero(is_needed & ~np.isin(fields, self._large))
        return fields[places], places - self._offsets[fields[places]]


LOGIT_LIMIT = 75.0
"""e^75 leaves float32 room to add up many classes."""

LOG_SCALE_LIMIT = 10.0
"""e^10 exceeds the farthest scaled value, so no wider scale is ever needed."""

LEAST_SCALE = 0.03
"""In the column's standard deviations. Without it, a repeated value's density is infinite."""


def student(z: Array) -> Array:
    """Student's t with 3 degrees of freedom, less a constant: 2 log(1 + z² / 3).

    Its heavy tails keep anomalies in the training data from bending a fit.
    """
    return student_of_squares(z * z, degrees=3, width=1)


def student_of_squares(squares: Array, degrees: int, width: int) -> Array:
    """Student's t in `width` dimensions, less a constant, from the squared whitened distance."""
    return (degrees + width) / 2 * np.log1p(squares / degrees)


def scaled_student(parameters: Array, residual: Array, log_scale: Array | float, n: int) -> Array:
    """log s + student((x - μ) / s). Each of `n` numbers has a location and a log scale."""
    scale = student_scale(parameters, log_scale, n)
    return np.log(scale) + student((residual - parameters[:, 0 : 2 * n : 2]) / scale)


def student_scale(parameters: Array, log_scale: Array | float, n: int) -> Array:
    return _scale(parameters[:, 1 : 2 * n : 2] + log_scale)


def gaussian_mixture(
    parameters: Array, residual: Array, log_scale: Array | float, n: int, k: int
) -> Array:
    """-log Σ πₖ N(x | μₖ, σₖ²). Each of `n` numbers has `k` locations, log scales and logits."""
    location, own_scale, logits = _mixture_parts(parameters, n, k)
    each = np.arange(n).repeat(k)
    scale = _scale(own_scale + (log_scale if isinstance(log_scale, float) else log_scale[:, each]))
    z = (residual[:, each] - location) / scale
    terms = logits - np.log(scale) - z * z / 2
    whole, likely = (log_sum_exp(reshape_rows(x, n, k)) for x in (logits, terms))
    return whole - likely + math.log(2 * math.pi) / 2


def mixture_means(parameters: Array, n: int, k: int) -> Array:
    """Σ πₖ μₖ, from the parameters of `gaussian_mixture`."""
    location, _, logits = _mixture_parts(parameters, n, k)
    return _mixture_average(location, logits, n, k)


def mixture_log_scales(parameters: Array, log_scale: Array, n: int, k: int) -> Array:
    """Σ πₖ log σₖ, from the same."""
    _, own_scale, logits = _mixture_parts(parameters, n, k)
    scale = _scale(own_scale + log_scale[:, np.arange(n).repeat(k)])
    return _mixture_average(np.log(scale), logits, n, k)


def softmaxes(logits: Array, classes: Array, members: np.ndarray) -> Array:
    """log Σ exp(logits) - the class's logit, for all fields side by side.

    `members` is (logits, fields), with a 1 where a logit belongs to a field.
    """
    logits = logits.clip(-LOGIT_LIMIT, LOGIT_LIMIT)
    return np.log(np.exp(logits) @ members) - np.take_along_axis(logits, classes, axis=1)


def log_sum_exp(x: Array) -> Array:
    """Over the last axis."""
    peak = x.max(axis=-1, keepdims=True)
    return np.log(np.exp(x - peak).sum(axis=-1)) + peak.sum(axis=-1)


def _mixture_average(values: Array, logits: Array, n: int, k: int) -> Array:
    logits = reshape_rows(logits, n, k)
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return (odds * reshape_rows(values, n, k)).sum(axis=-1) / odds.sum(axis=-1)


def _mixture_parts(parameters: Array, n: int, k: int) -> list[Array]:
    places = np.arange(n * 3 * k).reshape(n, 3, k)
    return [parameters[:, places[:, part].ravel()] for part in range(3)]


def _scale(log_scale: Array) -> Array:
    return np.exp(log_scale.clip(-LOG_SCALE_LIMIT, LOG_SCALE_LIMIT)) + LEAST_SCALE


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
            return scaled_student(parameters, residual, log_scale, self.n_values)
        return gaussian_mixture(parameters, residual, log_scale, self.n_values, self.n_components)

    def log_scales(self, parameters: Array, log_scale: Array) -> Array:
        """How widely each number is expected to spread."""
        if self.n_components is None:
            return np.log(student_scale(parameters, log_scale, self.n_values))
        return mixture_log_scales(parameters, log_scale, self.n_values, self.n_components)

    def locations(self, parameters: Array) -> Array:
        """Where each number is expected, from its context's own location."""
        if self.n_components is None:
            return parameters[:, 0 : 2 * self.n_values : 2]
        return mixture_means(parameters, self.n_values, self.n_components)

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
        return softmaxes(logits, classes + self._offsets, self._members)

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
