"""Torch twins of the layers, likelihoods and network in `model.network`, for training.

These formulas are written twice, here with gradients and there for scoring, and tests check that
the two agree. After training, a module's `plain` method returns its scoring twin. Layers draw their
initial weights from a given generator, never from torch's global one.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from pyod_context.model import network
from pyod_context.model.evidence import INPUT_LIMIT, Evidence
from pyod_context.model.network import (
    LOG_SCALE_LIMIT,
    LOGIT_LIMIT,
    MIN_SCALE,
    Layer,
    Network,
    parameters_per_number,
)
from pyod_context.model.settings import Architecture


class Batch(NamedTuple):
    """`Evidence` as tensors on one device, with floats as float32."""

    groups: Tensor
    facts: Tensor
    classes: Tensor
    values: Tensor
    present: Tensor
    location: Tensor
    log_scale: Tensor

    @classmethod
    def of(cls, evidence: Evidence, device: str) -> "Batch":
        tensors = map(torch.from_numpy, evidence)
        return cls(
            *(t.to(device, torch.float32 if t.is_floating_point() else None) for t in tensors)
        )

    def take(self, rows: Tensor) -> "Batch":
        return Batch(*(tensor.index_select(0, rows) for tensor in self))

    def keep_context(self, kept: Tensor) -> "Batch":
        """Hide the context of the rows where `kept`, (n, 1), is false."""
        groups, facts, classes, values, present, location, log_scale = self
        return Batch(
            groups * kept, facts * kept, classes, values, present, location * kept, log_scale * kept
        )


class Dense(nn.Module):
    """A linear layer, x @ weight + bias. With `copies`, that many independent layers side by side.

    It maps (n, inputs) to (n, outputs), or with copies to (copies, n, outputs).
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        bias: bool,
        generator: torch.Generator,
        copies: int | None = None,
    ) -> None:
        super().__init__()
        stack = () if copies is None else (copies,)
        bound = max(inputs, 1) ** -0.5  # The same as in torch.nn.Linear.
        weight = torch.empty(*stack, inputs, outputs).uniform_(-bound, bound, generator=generator)
        self.weight = nn.Parameter(weight)
        self.bias = nn.Parameter(torch.zeros(*stack, 1, outputs)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        if self.bias is None:
            return x @ self.weight
        if self.weight.ndim == 2:  # addmm is one fused step, forwards and backwards.
            return self.bias.addmm(x, self.weight)
        return x @ self.weight + self.bias

    def plain(self, copy: int | None = None) -> Layer:
        """Return the trained layer, or one `copy` of it, as plain arrays."""
        chosen = ... if copy is None else copy
        bias = None if self.bias is None else _array(self.bias[chosen])[0]
        return Layer(_array(self.weight[chosen]), bias)


class Stack(nn.Module):
    """Dense layers through the given widths, each followed by a ReLU."""

    def __init__(
        self,
        widths: Sequence[int],
        bias: bool,
        generator: torch.Generator,
        copies: int | None = None,
    ) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            Dense(a, b, bias, generator, copies) for a, b in pairwise(widths)
        )

    def __iter__(self) -> Iterator[Dense]:
        return (layer for layer in self.layers if isinstance(layer, Dense))

    def forward(self, x: Tensor) -> Tensor:
        for layer in self:
            x = layer(x).relu_()
        return x

    def plain(self, copy: int | None = None) -> tuple[Layer, ...]:
        return tuple(layer.plain(copy) for layer in self)


class Embeddings(nn.Module):
    """An embedding table for each field, stacked. It maps (n, fields) to (n, fields, width).

    Row 0 of each table is for unseen values. It starts at the table's maximum in each dimension, as
    in King et al.
    """

    offsets: Tensor

    def __init__(self, sizes: Sequence[int], width: int, generator: torch.Generator) -> None:
        super().__init__()
        weight = torch.randn(sum(sizes), width, generator=generator)
        for table in weight.split(list(sizes)) if sizes else ():
            table[0] = table.max(dim=0).values
        self.sizes = tuple(sizes)
        self.weight = nn.Parameter(weight)
        self.register_buffer("offsets", torch.tensor([0, *sizes]).cumsum(0)[:-1])

    def forward(self, codes: Tensor) -> Tensor:
        vectors = self.weight.index_select(0, (codes + self.offsets).flatten())
        return vectors.view(*codes.shape, self.weight.shape[1])

    def plain(self) -> network.Embeddings:
        return network.Embeddings(self.sizes, _array(self.weight))


class Softmaxes(nn.Module):
    """One softmax for each discrete field, with all logits side by side."""

    offsets: Tensor
    members: Tensor

    def __init__(self, sizes: list[int]) -> None:
        super().__init__()
        self.width = sum(sizes)
        counts = torch.tensor(sizes, dtype=torch.int64)
        self.register_buffer("offsets", counts.cumsum(0) - counts)
        self.register_buffer("members", torch.eye(len(sizes)).repeat_interleave(counts, dim=0))

    def forward(self, logits: Tensor, classes: Tensor) -> Tensor:
        """Return each field's cross-entropy, (n, fields), from `logits` of shape (n, width)."""
        logits = logits.clamp(-LOGIT_LIMIT, LOGIT_LIMIT)
        return (logits.exp() @ self.members).log() - logits.gather(1, classes + self.offsets)


def student(parameters: Tensor, residual: Tensor, log_scale: Tensor) -> Tensor:
    """Return log s + 2 log(1 + z² / 3): the loss of Student's t with 3 degrees of freedom.

    `parameters` is (n, fields, 2), a location and a log scale. The other arguments are (n, fields).
    """
    z, scale = _standardise(parameters[..., 0], parameters[..., 1] + log_scale, residual)
    return scale.log() + 2 * (z.square() / 3).log1p()


def gaussian_mixture(parameters: Tensor, residual: Tensor, log_scale: Tensor) -> Tensor:
    """Return -log Σ πₖ N(residual | μₖ, σₖ²).

    `parameters` is (n, fields, 3K), with K each of locations, log scales and logits.
    """
    location, relative_log_scale, logits = parameters.chunk(3, dim=2)
    z, scale = _standardise(
        location, relative_log_scale + log_scale[..., None], residual[..., None]
    )
    terms = logits.log_softmax(2) - scale.log() - z.square() / 2
    return math.log(2 * math.pi) / 2 - terms.logsumexp(2)


class ConditionalNetwork(nn.Module):
    """The trainable twin of `Network`, which models P(content | context, the visible content).

    The encoder takes [context, content embeddings, values, residuals, presence], with zeros for
    hidden cells. The head outputs all logits, then each number's parameters.
    """

    def __init__(
        self,
        shape: Architecture,
        group_sizes: list[int],
        n_facts: int,
        class_sizes: list[int],
        n_values: int,
        generator: torch.Generator,
    ) -> None:
        super().__init__()
        self.shape = shape
        self.n_values = n_values
        self.context_width = shape.embedding_dim * len(group_sizes) + n_facts
        self.widths = class_sizes + [parameters_per_number(shape.n_components)] * n_values
        self.group_embeddings = Embeddings(group_sizes, shape.embedding_dim, generator)
        self.content_embeddings = Embeddings(class_sizes, shape.embedding_dim, generator)
        self.softmaxes = Softmaxes(class_sizes)

        encoder = (
            self.context_width + shape.embedding_dim * len(class_sizes) + 3 * n_values,
            *shape.encoder,
        )
        decoder = (shape.latent_dim + self.context_width, *shape.decoder)
        copies = None if shape.shared_decoder else len(self.widths)
        self.encoder = Stack(encoder, shape.bias, generator)
        latent_width = 2 * shape.latent_dim if shape.variational else shape.latent_dim
        self.latent = Dense(encoder[-1], latent_width, shape.bias, generator)
        self.decoder = Stack(decoder, shape.bias, generator, copies)
        self.head = Dense(decoder[-1], sum(self.widths), shape.bias, generator)

    def plain(self) -> Network:
        copies = [None] if self.shape.shared_decoder else range(len(self.widths))
        return Network(
            self.group_embeddings.plain(),
            self.content_embeddings.plain(),
            self.n_values,
            self.encoder.plain(),
            self.latent.plain(),
            self.shape.latent_dim,
            tuple(self.decoder.plain(copy) for copy in copies),
            self.head.plain(),
            self.shape.n_components,
        )

    def context(self, batch: Batch) -> Tensor:
        """Return the context's embeddings joined with its numeric features."""
        return torch.cat([self.group_embeddings(batch.groups).flatten(1), batch.facts], dim=1)

    def encode(self, batch: Batch, context: Tensor, visible: Tensor) -> Tensor:
        """Return the latent mean, followed by its log variance if the network is variational.

        `visible` masks the content. It is (n or 1, fields), with discrete fields first.
        """
        n_discrete = batch.classes.shape[1]
        embedded = self.content_embeddings(batch.classes) * visible[:, :n_discrete, None]
        shown = batch.present * visible[:, n_discrete:]
        numbers = (
            number.clamp(-INPUT_LIMIT, INPUT_LIMIT) * shown
            for number in (batch.values, batch.values - batch.location)
        )
        return self.latent(
            self.encoder(torch.cat([context, embedded.flatten(1), *numbers, shown], dim=1))
        )

    def decode(self, latent: Tensor, context: Tensor) -> Tensor:
        hidden = self.decoder(torch.cat([latent, context], dim=1))
        if self.shape.shared_decoder:
            return self.head(hidden)
        heads = zip(hidden, self.head.weight.split(self.widths, dim=1), strict=True)
        outputs = torch.cat([field_hidden @ weight for field_hidden, weight in heads], dim=1)
        return outputs if self.head.bias is None else outputs + self.head.bias

    def surprise(self, outputs: Tensor, batch: Batch) -> Tensor:
        """Return each cell's negative log-likelihood, (n, fields), with 0 for a missing number."""
        logits, parameters = outputs.tensor_split([self.softmaxes.width], dim=1)
        cells = [self.softmaxes(logits, batch.classes)] if self.softmaxes.width else []
        if parameters.shape[1]:
            density = gaussian_mixture if self.shape.n_components else student
            parameters = parameters.unflatten(1, (batch.values.shape[1], -1))
            cells.append(
                density(parameters, batch.values - batch.location, batch.log_scale) * batch.present
            )
        return torch.cat(cells, dim=1)


def _standardise(location: Tensor, log_scale: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
    """Return the z-score of `residual`, and the bounded scale that it was divided by."""
    scale = MIN_SCALE + log_scale.clamp(-LOG_SCALE_LIMIT, LOG_SCALE_LIMIT).exp()
    return (residual - location) / scale, scale


def _array(weights: Tensor) -> np.ndarray:
    """Return the weights as a float64 array.

    In float64, a row's score does not depend on how the matrix library splits its batch.
    """
    return weights.detach().double().numpy()
