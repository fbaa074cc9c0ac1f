"""`Network` as a torch module, for training. A test ties the two together."""

import torch
from torch import Tensor, nn

from pyod_context.fitting.settings import Architecture
from pyod_context.fitting.torch.batch import Batch
from pyod_context.fitting.torch.layers import Dense, Embeddings, Stack
from pyod_context.fitting.torch.likelihoods import Softmaxes, gaussian_mixture, student
from pyod_context.scoring.models.evidence import INPUT_LIMIT
from pyod_context.scoring.models.network import Network, parameters_of_a_number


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
        self.shape, self.n_values = shape, n_values
        self.context_width = shape.embedding_dim * len(group_sizes) + n_facts
        self.widths = class_sizes + [parameters_of_a_number(shape.n_components)] * n_values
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
