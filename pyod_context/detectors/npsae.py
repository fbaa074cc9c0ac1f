"""The non-parametric stochastic autoencoder."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from pyod_context.calibration.thresholds import Candidate, Contamination, histogram_threshold
from pyod_context.detectors.neural import TrainedDetector
from pyod_context.detectors.parameters import check_choice, check_counts, check_range
from pyod_context.features.classes import Classes
from pyod_context.features.fields import Scaled
from pyod_context.features.layout import Layout, Rows
from pyod_context.features.model import Fitted, Scored, in_chunks
from pyod_context.networks.shallow import ShallowAutoencoder, add_latent_noise, mean_loss
from pyod_context.networks.training import train
from pyod_context.table.frames import Name

_MOST_CATEGORIES = 63
_ROWS_FOR_NOISE = 100_000


@dataclass(frozen=True)
class ErrorModel:
    """The raw score is the mean squared error of the reconstruction.

    The inputs are each category one-hot, then each number in [0, 1], or its `fill` if missing.
    """

    layout: Layout
    classes: Classes
    fill: np.ndarray
    network: ShallowAutoencoder

    @property
    def owners(self) -> np.ndarray:
        """(inputs, scored columns)."""
        widths = self.classes.sizes + [1] * len(self.fill)
        return self.layout.owners(self.layout.content).repeat(widths, axis=0)

    def inputs(self, rows: Rows) -> torch.Tensor:
        hot = [
            np.eye(size)[codes]
            for size, codes in zip(self.classes.sizes, self.classes(rows.codes).T, strict=True)
        ]
        return torch.from_numpy(
            np.hstack([*hot, np.where(np.isnan(rows.values), self.fill, rows.values)])
        )

    def errors(self, x: torch.Tensor) -> np.ndarray:
        return (self.network(x) - x).square().numpy() / x.shape[1]

    def __call__(self, rows: Rows) -> Scored:
        owners = self.owners

        def score(chunk: slice) -> Scored:
            cells = self.errors(self.inputs(rows.take(chunk))) @ owners
            return Scored(cells.sum(axis=1), cells)

        return in_chunks(score, rows.size, len(owners))


@dataclass(kw_only=True, eq=False, repr=False)
class NPSAE(TrainedDetector):
    """A shallow autoencoder that finds its own threshold. Wrap it to give it a context.

    After Alampay and Abu, "Non-Parametric Stochastic Autoencoder Model for Anomaly Detection".
    Noise in the latent layer makes synthetic anomalies. Their errors join the training errors in
    a histogram, and head/tail breaks on its counts propose thresholds.

    Parameters
    ----------
    contamination : float, "auto", "max" or PyThresh object, default "auto"
        Anything but "auto" overrides the histogram rule.
    candidate : {"highest", "lowest"}
        Which proposal to take. The paper takes the lowest, which often flags most rows.
    mean_weight : float, default 0.1
        The weight of the mean loss's second term. The paper's is 1.
    latent_share : float, default 0.75
        The latent layer's width, as a share of the input's.
    noise_draws, noise_units, noise_share : default 1000, 2 and 0.1
        The paper's K, d and r: draws from each unit's normal, units to disturb, and share of rows.

    The others are those of `CWAE`.
    """

    contamination: Contamination = "auto"
    candidate: Candidate = "highest"
    mean_weight: float = 0.1
    latent_share: float = 0.75
    noise_draws: int = 1_000
    noise_units: int = 2
    noise_share: float = 0.1

    @classmethod
    def from_paper(cls, **parameters: Any) -> Self:
        """The published model: the score is the plain error, and the lowest proposal its cut."""
        return cls(
            **{
                "candidate": "lowest",
                "mean_weight": 1.0,
                "calibration": None,
                "optimizer_name": "adam",
                **parameters,
            }
        )

    def _number_field(self, name: Name, numbers: np.ndarray) -> Scaled:
        return Scaled.unit_range(name, numbers)

    def _fit_model(
        self, layout: Layout, rows: Rows, held_out: np.ndarray, rng: np.random.Generator
    ) -> Fitted:
        generator = torch.Generator().manual_seed(int(rng.integers(2**63)))
        classes = Classes.fit(rows.codes, layout.code_sizes, _MOST_CATEGORIES)
        network = ShallowAutoencoder(
            sum(classes.sizes) + len(layout.values), self.latent_share, generator
        )
        fill = np.nansum(rows.values.clip(0, 1), axis=0) / np.maximum(
            (~np.isnan(rows.values)).sum(axis=0), 1
        )
        model, schedule, learned = (
            ErrorModel(layout, classes, fill, network),
            self._schedule(),
            rows.take(~held_out),
        )
        sample = model.inputs(learned.take(rng.permutation(learned.size)[:_ROWS_FOR_NOISE]))
        means = sample.clamp(0, 1).mean(dim=0).to(schedule.device, torch.float32)
        network.start_at(means.cpu())

        def loss(chosen: torch.Tensor) -> torch.Tensor:
            x = model.inputs(learned.take(chosen.cpu().numpy())).clamp(0, 1).to(means)
            return mean_loss(network(x), x, means, self.mean_weight)

        train(network, loss, learned.size, schedule, generator)
        latent = network.double().encode(sample).numpy()
        # A large table's latent rows are a sample, which stands for the whole by repeats.
        noisy = add_latent_noise(latent, self.noise_draws, self.noise_units, self.noise_share, rng)
        synthetic = model.errors(network.decode(torch.from_numpy(noisy))).sum(axis=1)
        return Fitted(
            model, model(rows).raw, 1e-6, np.resize(synthetic, round(self.noise_share * rows.size))
        )

    def _threshold(self, scores: np.ndarray, synthetic: np.ndarray, rule: Contamination) -> float:
        if isinstance(rule, str) and rule == "auto":
            return histogram_threshold(scores, self.candidate, synthetic)
        return super()._threshold(scores, synthetic, rule)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_choice("candidate", self.candidate, ("highest", "lowest"))
        check_counts(noise_draws=self.noise_draws, noise_units=self.noise_units)
        check_range("mean_weight", self.mean_weight, 0)
        check_range("latent_share", self.latent_share, 0)
        check_range("noise_share", self.noise_share, 0, 1)
