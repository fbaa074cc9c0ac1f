"""The trained network behind CWAE, CVAE and CMDN, as plain arrays.

`Network` models P(content | context, the visible content). It takes `Evidence`, and outputs logits
for each category and density parameters for each number. `Passes` runs it with some fields hidden,
and the functions at the end turn its outputs into surprises: negative log-likelihoods, in nats.
`Forecaster` is the caller. The network is trained by its twin in `torch/layers.py`, on the same
likelihoods.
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

LOGIT_LIMIT = 75.0
"""Logits are clipped here. e^75 leaves room in float32 to sum over many classes."""

LOG_SCALE_LIMIT = 10.0
"""Log scales are clipped here. e^10 exceeds the largest scaled value, so it is wide enough."""

MIN_SCALE = 0.03
"""The floor added to every predicted scale, in standard deviations. Without it, a repeated value's
density would be infinite."""


@stored("layer")
@dataclass(frozen=True)
class Layer:
    """A trained linear layer: x @ weight + bias."""

    weight: np.ndarray
    bias: np.ndarray | None

    def __call__(self, x: Array) -> Array:
        return dense(x, self.weight, self.bias)

    def relu(self, x: Array) -> Array:
        return np.maximum(self(x), 0)

    def outputs(self, kept: slice | np.ndarray) -> Self:
        """Return the layer that computes only the `kept` outputs."""
        bias = None if self.bias is None else self.bias[kept]
        return replace(self, weight=self.weight[:, kept], bias=bias)


@stored("embeddings")
@dataclass(frozen=True)
class Embeddings:
    """An embedding table for each discrete field, stacked in `weight`: (all classes, width).

    `sizes` has each field's number of classes. A field with few classes is cheaper to encode
    one-hot, with its table multiplied into the next layer: `compact(classes) @ absorbed(w)` equals
    `self(classes) @ w`.
    """

    sizes: tuple[int, ...]
    weight: np.ndarray

    def __call__(self, classes: Array, precision: Callable[[Array], Array]) -> Array:
        return self._embedded(classes, self._offsets, precision)

    def compact(self, classes: Array, precision: Callable[[Array], Array]) -> Array:
        """Return the one-hot indicators of the small fields, then the embeddings of the others."""
        fields, indicator_classes = self._indicators
        indicators = precision(precision(classes)[:, fields] == indicator_classes)
        embedded = self._embedded(
            classes[:, self._large_fields], self._offsets[self._large_fields], precision
        )
        return np.hstack([indicators, embedded])

    def absorbed(self, weight: np.ndarray) -> np.ndarray:
        """Convert a weight matrix that takes the embeddings into one that takes `compact`."""
        by_field = weight.reshape(len(self.sizes), self.width, weight.shape[1])
        fields, indicator_classes = self._indicators
        vectors = self.weight[self._offsets[fields] + indicator_classes]
        return np.vstack(
            [np.einsum("ij,ijk->ik", vectors, by_field[fields]), *by_field[self._large_fields]]
        )

    @property
    def width(self) -> int:
        return self.weight.shape[1]

    @property
    def compact_fields(self) -> np.ndarray:
        """The index of the field behind each column of `compact`."""
        return np.append(self._indicators[0], self._large_fields.repeat(self.width))

    def _embedded(
        self, classes: Array, offsets: np.ndarray, precision: Callable[[Array], Array]
    ) -> Array:
        vectors = precision(look_up(self.weight, classes + offsets))
        return reshape_rows(vectors, len(offsets) * self.width)

    @cached_property
    def _offsets(self) -> np.ndarray:
        return offsets_of(self.sizes)

    @cached_property
    def _large_fields(self) -> np.ndarray:
        """The fields that stay embedded.

        One-hot encoding saves a look-up, so it is cheaper up to twice the embedding's width.
        """
        return np.flatnonzero(np.array(self.sizes) > 2 * self.width)

    @cached_property
    def _indicators(self) -> tuple[np.ndarray, np.ndarray]:
        """The field and the class of each one-hot indicator.

        A class whose embedding is all zeros needs no indicator. If every embedding is, all are
        kept.
        """
        fields = np.arange(len(self.sizes)).repeat(self.sizes)
        is_needed = self.weight.any(axis=1) | (not self.weight.any())
        indices = np.flatnonzero(is_needed & ~np.isin(fields, self._large_fields))
        return fields[indices], indices - self._offsets[fields[indices]]


class Embedded(NamedTuple):
    """The input of `Network.first`, and separately its leading columns, which hold the context."""

    everything: Array
    context: Array


class Outputs(NamedTuple):
    """The head's outputs: the categories' logits, and the numbers' parameters."""

    logits: Array
    parameters: Array


@stored("network")
@dataclass(frozen=True)
class Network:
    """Embeddings, an encoder, and decoders that take the latent vector joined with the context.

    Attributes
    ----------
    groups, content
        The embeddings of the categorical context fields, and of the discrete content fields.
    n_values
        The number of continuous content fields.
    latent
        Its first `latent_dim` outputs are the latent mean. Any others are used only in training.
    decoders
        One that all content fields share, or one for each.
    head
        The output layer: all categories' logits, then each number's parameters.
    n_components
        The number of Gaussians in each number's mixture. None gives one Student's t.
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
        """Cast `x` to the float type that this network computes in.

        Gaussian mixtures need float64, because z² magnifies float32's rounding error without bound.
        The log z² of Student's t does not.
        """
        return x.astype(np.float64) if self.n_components else narrow(x)

    def embed(self, evidence: Evidence) -> Embedded:
        """Return the encoder's input: context, categories, numbers, residuals and presence."""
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
        """Return the negative log density of each number's `residual` from its context."""
        if self.n_components is None:
            return scaled_student(parameters, residual, log_scale, self.n_values)
        return gaussian_mixture(parameters, residual, log_scale, self.n_values, self.n_components)

    def log_scales(self, parameters: Array, log_scale: Array) -> Array:
        """Return the log scale of each number's predicted distribution."""
        if self.n_components is None:
            return np.log(student_scale(parameters, log_scale, self.n_values))
        return mixture_log_scales(parameters, log_scale, self.n_values, self.n_components)

    def locations(self, parameters: Array) -> Array:
        """Return each number's predicted mean, relative to its context's location."""
        if self.n_components is None:
            return parameters[:, 0 : 2 * self.n_values : 2]
        return mixture_means(parameters, self.n_values, self.n_components)

    @cached_property
    def widths(self) -> list[int]:
        """How many of the head's outputs each content field has."""
        return [*self.content.sizes, *[parameters_per_number(self.n_components)] * self.n_values]

    @cached_property
    def first(self) -> Layer:
        """The encoder's first layer, rewritten to take the compact input from `embed`."""
        layer = self.encoder[0]
        ends = [self.context_width, len(layer.weight) - 3 * self.n_values]
        context, content, numbers = np.split(layer.weight, ends)
        return replace(layer, weight=np.vstack([context, self.content.absorbed(content), numbers]))

    @cached_property
    def input_fields(self) -> np.ndarray:
        """The content field behind each input of `first` that follows the context."""
        numbers = len(self.content.sizes) + np.arange(self.n_values)
        return np.append(self.content.compact_fields, np.tile(numbers, 3))

    @cached_property
    def context_width(self) -> int:
        """The number of inputs that describe the context."""
        content = len(self.content.sizes) * self.content.width + 3 * self.n_values
        return len(self.encoder[0].weight) - content


class Passes:
    """Runs a network several times, each pass seeing some fields and predicting some.

    `visible` and `judged` are (passes, fields) masks of what each pass sees and predicts. Each
    field is predicted by exactly one pass. A field is hidden by dropping its rows of the first
    layer, which is done once, here. A pass computes only the logits of the fields that it predicts,
    so the output has the logits in order of pass, and not of field.
    """

    def __init__(self, network: Network, visible: np.ndarray, judged: np.ndarray) -> None:
        self._network = network
        self._pass_of_field = judged.argmax(axis=0)
        self._pass_inputs = [self._masked_first_layer(fields) for fields in visible]

        # The field of each logit in the output, and the index of each field's first logit.
        sizes = network.content.sizes
        n_discrete = len(sizes)
        order = np.argsort(self._pass_of_field[:n_discrete], kind="stable")
        self._fields = order.repeat(np.array(sizes, int)[order])
        self._offsets = np.array([np.argmax(self._fields == i) for i in range(n_discrete)], int)

        # For each pass, the part of the head that serves the fields it predicts.
        output_fields = np.arange(len(network.widths)).repeat(network.widths)
        is_logit = output_fields < n_discrete
        masks = judged[:, output_fields]
        self._logit_heads = [network.head.outputs(is_logit & (mask > 0)) for mask in masks]
        self._number_head = network.head.outputs(~is_logit)
        self._number_weights = [self._number_head.weight * mask[~is_logit] for mask in masks]

    def __call__(self, embedded: Embedded) -> Outputs:
        joined = [self._encode(*shown, embedded) for shown in self._pass_inputs]
        if len(self._network.decoders) > 1:
            return self._decode_per_field(joined)
        hidden = [_relu_layers(self._network.decoders[0], x) for x in joined]
        logits = [
            head(x) for head, x in zip(self._logit_heads, hidden, strict=True) if head.weight.size
        ]
        return Outputs(np.hstack([hidden[0][:, :0], *logits]), self._parameters(hidden))

    def category_surprise(self, logits: Array, classes: Array) -> Array:
        """Return -log P(class) for each discrete field, from the logits of these passes."""
        return softmaxes(logits, classes + self._offsets, self._membership)

    @cached_property
    def _membership(self) -> np.ndarray:
        return (self._fields[:, None] == np.arange(len(self._offsets))).astype(float)

    def _masked_first_layer(self, visible: np.ndarray) -> tuple[np.ndarray, Layer]:
        """Return the indices of the inputs that a pass sees, and a first layer that takes them.

        A pass that sees nothing takes one input with zero weights.
        """
        network = self._network
        is_shown = np.append(np.ones(network.context_width), visible[network.input_fields])
        inputs = np.flatnonzero(is_shown) if is_shown.any() else np.zeros(1, int)
        weight = network.first.weight * is_shown[:, None]
        return inputs, replace(network.first, weight=weight[inputs])

    def _encode(self, inputs: np.ndarray, first: Layer, embedded: Embedded) -> Array:
        """Return one pass's decoder input: the latent mean joined with the context."""
        network = self._network
        sees_only_context = len(inputs) == network.context_width
        x = embedded.context if sees_only_context else embedded.everything[:, inputs]
        hidden = _relu_layers((first, *network.encoder[1:]), x)
        latent = network.latent.outputs(slice(network.latent_dim))(hidden)
        return np.hstack([latent, embedded.context])

    def _decode_per_field(self, joined: list[Array]) -> Outputs:
        """Return the outputs of a network that has a separate decoder for each field."""
        network = self._network
        n_discrete = len(self._offsets)
        pieces = [
            network.head.outputs(slice(*outputs))(_relu_layers(decoder, joined[pass_index]))
            for outputs, decoder, pass_index in zip(
                pairwise(np.cumsum([0, *network.widths])),
                network.decoders,
                self._pass_of_field,
                strict=True,
            )
        ]
        logits = [pieces[field] for field in np.argsort(self._offsets)]
        no_columns = joined[0][:, :0]
        return Outputs(
            np.hstack([no_columns, *logits]), np.hstack([no_columns, *pieces[n_discrete:]])
        )

    def _parameters(self, hidden: list[Array]) -> Array:
        """Return the numbers' parameters, as a sum over the passes.

        Each pass has zero weights for the numbers that other passes predict.
        """
        terms = [(x, w) for x, w in zip(hidden, self._number_weights, strict=True) if w.any()]
        total = self._number_head.bias
        for x, weight in terms:
            total = dense(x, weight, total)
        return total if terms and total is not None else hidden[0][:, :0]


def parameters_per_number(n_components: int | None) -> int:
    """Return the head's outputs for a number: a location, a log scale and any mixture logits."""
    return 3 * n_components if n_components else 2


def _relu_layers(layers: tuple[Layer, ...], x: Array) -> Array:
    for layer in layers:
        x = layer.relu(x)
    return x


def student(z: Array) -> Array:
    """Return the negative log density of Student's t with 3 degrees of freedom, less a constant.

    That is 2 log(1 + z² / 3). The heavy tails keep anomalies in training from distorting a fit.
    """
    return student_of_squares(z * z, degrees=3, width=1)


def student_of_squares(squares: Array, degrees: int, width: int) -> Array:
    """Return the negative log density of Student's t in `width` dimensions, less a constant.

    `squares` has the squared whitened distances.
    """
    return (degrees + width) / 2 * np.log1p(squares / degrees)


def scaled_student(parameters: Array, residual: Array, log_scale: Array | float, n: int) -> Array:
    """Return log s + student((residual - μ) / s) for each of `n` numbers.

    `parameters` alternates each number's location μ with its log scale, which is relative to
    `log_scale`.
    """
    scale = student_scale(parameters, log_scale, n)
    return np.log(scale) + student((residual - parameters[:, 0 : 2 * n : 2]) / scale)


def student_scale(parameters: Array, log_scale: Array | float, n: int) -> Array:
    """Return the scale s that `scaled_student` uses."""
    return _scale(parameters[:, 1 : 2 * n : 2] + log_scale)


def gaussian_mixture(
    parameters: Array, residual: Array, log_scale: Array | float, n: int, k: int
) -> Array:
    """Return -log Σ πₖ N(residual | μₖ, σₖ²) for each of `n` numbers.

    For each number, `parameters` has `k` locations, `k` log scales relative to `log_scale`, and `k`
    logits.
    """
    location, relative_log_scale, logits = _mixture_parts(parameters, n, k)
    number_of_component = np.arange(n).repeat(k)
    if not isinstance(log_scale, float):
        log_scale = log_scale[:, number_of_component]
    scale = _scale(relative_log_scale + log_scale)
    z = (residual[:, number_of_component] - location) / scale
    terms = logits - np.log(scale) - z * z / 2
    log_normaliser, log_likelihood = (log_sum_exp(reshape_rows(x, n, k)) for x in (logits, terms))
    return log_normaliser - log_likelihood + math.log(2 * math.pi) / 2


def mixture_means(parameters: Array, n: int, k: int) -> Array:
    """Return Σ πₖ μₖ, from the parameters of `gaussian_mixture`."""
    location, _, logits = _mixture_parts(parameters, n, k)
    return _mixture_average(location, logits, n, k)


def mixture_log_scales(parameters: Array, log_scale: Array, n: int, k: int) -> Array:
    """Return Σ πₖ log σₖ, from the parameters of `gaussian_mixture`."""
    _, relative_log_scale, logits = _mixture_parts(parameters, n, k)
    scale = _scale(relative_log_scale + log_scale[:, np.arange(n).repeat(k)])
    return _mixture_average(np.log(scale), logits, n, k)


def softmaxes(logits: Array, classes: Array, members: np.ndarray) -> Array:
    """Return each discrete field's cross-entropy: log Σ exp(logits) - the true class's logit.

    All fields' logits lie side by side, and `classes` indexes into them. `members` is (logits,
    fields), with a 1 where a logit belongs to a field.
    """
    logits = logits.clip(-LOGIT_LIMIT, LOGIT_LIMIT)
    return np.log(np.exp(logits) @ members) - np.take_along_axis(logits, classes, axis=1)


def log_sum_exp(x: Array) -> Array:
    """Return log Σ exp(x) over the last axis, without overflow."""
    peak = x.max(axis=-1, keepdims=True)
    return np.log(np.exp(x - peak).sum(axis=-1)) + peak.sum(axis=-1)


def _mixture_average(values: Array, logits: Array, n: int, k: int) -> Array:
    """Average `values` over each number's components, weighted by the softmax of `logits`."""
    logits = reshape_rows(logits, n, k)
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return (odds * reshape_rows(values, n, k)).sum(axis=-1) / odds.sum(axis=-1)


def _mixture_parts(parameters: Array, n: int, k: int) -> list[Array]:
    """Split mixture parameters into locations, log scales and logits, each (rows, n * k)."""
    indices = np.arange(n * 3 * k).reshape(n, 3, k)
    return [parameters[:, indices[:, part].ravel()] for part in range(3)]


def _scale(log_scale: Array) -> Array:
    return np.exp(log_scale.clip(-LOG_SCALE_LIMIT, LOG_SCALE_LIMIT)) + MIN_SCALE
