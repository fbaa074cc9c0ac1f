"""NPSAE's model, which scores a row by the reconstruction error of a shallow autoencoder.

Its inputs are one-hot categories and numbers scaled to [0, 1]. `reconstruction_fitting` fits it.
"""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from pyod_context.export.arrays import Array
from pyod_context.model.counts import Classes
from pyod_context.model.features import ColumnSums, Features
from pyod_context.model.network import Layer
from pyod_context.model.rows import Rows, Scored, chunk_rows, fill_missing
from pyod_context.model.statistics import Statistics
from pyod_context.storage.codec import stored

_LOGIT_LIMIT = 80
"""The decoder's logits are clipped here. e^80 fits in float32, and the sigmoid is flat long before.
"""


@stored("one_hot")
@dataclass(frozen=True)
class OneHot:
    """Encodes rows as one matrix: each category one-hot, then each number (`fill` if missing)."""

    classes: Classes
    fill: np.ndarray

    def __call__(self, rows: Rows) -> Array:
        fields = self.fields[: sum(self.classes.sizes)]
        column_classes = np.arange(len(fields)) - np.searchsorted(fields, fields)
        hot = self.classes(rows.codes)[:, fields] == column_classes
        return np.hstack([hot.astype(np.float64), fill_missing(rows.values, self.fill)])

    @property
    def fields(self) -> np.ndarray:
        """The content field behind each column of the matrix."""
        widths = self.classes.sizes + [1] * len(self.fill)
        return np.arange(len(widths)).repeat(widths)


@stored("reconstruction_model")
@dataclass(frozen=True)
class ReconstructionModel:
    """Scores a row x by the mean squared error of sigmoid(decoder(relu(encoder(x)))).

    It computes in float64: the errors are small, and calibration would magnify float32's rounding.
    """

    adds_cells: ClassVar[bool] = True
    statistics: ClassVar[None] = None

    one_hot: OneHot
    encoder: Layer
    decoder: Layer
    columns: ColumnSums

    def __call__(self, rows: Rows) -> Scored:
        cells = self.columns(self.errors(self.one_hot(rows)))
        return Scored(cells.sum(axis=1), cells)

    def errors(self, x: Array) -> Array:
        """Return each input's term of the mean squared error."""
        return (self.decode(self.encoder.relu(x)) - x) ** 2 / len(self.encoder.weight)

    def decode(self, latent: Array) -> Array:
        return 1 / (np.exp(-self.decoder(latent).clip(-_LOGIT_LIMIT, _LOGIT_LIMIT)) + 1)

    @property
    def chunk_rows(self) -> int:
        return chunk_rows(len(self.encoder.weight))

    def with_statistics(self, features: Features, statistics: Statistics) -> Self:
        classes = self.one_hot.classes.widened(features.code_sizes)
        return replace(self, one_hot=replace(self.one_hot, classes=classes))

    def memorises(self, features: Features, groups: np.ndarray) -> bool:
        return len(groups) > 0
