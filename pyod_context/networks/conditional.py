"""The network behind CWAE, CVAE and CMDN: embeddings, encoder, latent with context, decoder."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from pyod_context.networks.inputs import INPUT_LIMIT, Batch
from pyod_context.networks.layers import Dense, Embeddings, Stack
from pyod_context.networks.likelihoods import Softmaxes, gaussian_mixture, student


@dataclass(frozen=True)
class Architecture:
    """The network's shape.

    Attributes
    ----------
    variational
        The encoder also gives a log variance.
    n_components
        Gaussians in each number's mixture. None gives one Student's t.
    """

    embedding_dim: int
    encoder: tuple[int, ...]
    latent_dim: int
    decoder: tuple[int, ...]
    bias: bool
    shared_decoder: bool = True
    variational: bool = False
    n_components: int | None = None


class ConditionalNetwork(nn.Module):
    """P(content | context, the visible content).

    The encoder takes [context, content embeddings, values, residuals, presence], with zeros for
    hidden cells. The head gives all logits, then each number's parameters.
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
        self.context_width = shape.embedding_dim * len(group_sizes) + n_facts
        self.widths = class_sizes + [3 * shape.n_components if shape.n_components else 2] * n_values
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
        self.latent = Dense(
            encoder[-1], shape.latent_dim * (1 + shape.variational), shape.bias, generator
        )
        self.decoder = Stack(decoder, shape.bias, generator, copies)
        self.head = Dense(decoder[-1], sum(self.widths), shape.bias, generator)

    def forward(self, batch: Batch, visible: Tensor) -> Tensor:
        """Each cell's negative log-likelihood, (n, fields), given the visible ones."""
        return self.surprise(self.outputs(batch, visible), batch)

    def outputs(self, batch: Batch, visible: Tensor) -> Tensor:
        """The head's outputs, decoded from the latent's mean."""
        context = self.context(batch)
        return self.decode(
            self.encode(batch, context, visible)[:, : self.shape.latent_dim], context
        )

    def context(self, batch: Batch) -> Tensor:
        return torch.cat([self.group_embeddings(batch.groups).flatten(1), batch.facts], dim=1)

    def encode(self, batch: Batch, context: Tensor, visible: Tensor) -> Tensor:
        """`visible` is (n or 1, fields), discrete fields first."""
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
        outputs = torch.cat([own @ weight for own, weight in heads], dim=1)
        return outputs if self.head.bias is None else outputs + self.head.bias

    def surprise(self, outputs: Tensor, batch: Batch) -> Tensor:
        """Missing numbers get 0."""
        logits, parameters = outputs.tensor_split([self.softmaxes.width], dim=1)
        cells = [self.softmaxes(logits, batch.classes)] if self.softmaxes.width else []
        if parameters.shape[1]:
            density = gaussian_mixture if self.shape.n_components else student
            parameters = parameters.unflatten(1, (batch.values.shape[1], -1))
            cells.append(
                density(parameters, batch.values - batch.location, batch.log_scale) * batch.present
            )
        return torch.cat(cells, dim=1)
