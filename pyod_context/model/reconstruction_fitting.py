"""Fit NPSAE's autoencoder, and make synthetic anomalies with it.

Some rows get extreme values in a few latent units, and are then decoded and scored. Their scores
join those of the training rows in the histogram from which `contamination="auto"` picks a
threshold.
"""

from dataclasses import dataclass

import numpy as np

from pyod_context.model.counts import Classes, Counts
from pyod_context.model.reconstruction import OneHot, ReconstructionModel
from pyod_context.model.rows import in_chunks
from pyod_context.model.settings import TrainingSchedule
from pyod_context.model.training import FittedModel, Training

_MAX_CATEGORIES = 63
"""The most values of a field that get a one-hot input each. More would drown the table's numbers in
the mean error."""

_MAX_SAMPLE_ROWS = 100_000
"""Synthetic anomalies come from a sample of this size. A larger table repeats their scores."""

_RESOLUTION = 1e-6
"""The smallest meaningful score difference: the square of a thousandth of a column's range."""


@dataclass(frozen=True)
class ReconstructionFitter:
    """Fits NPSAE's model when called. `NPSAE` documents the parameters behind the fields."""

    schedule: TrainingSchedule
    mean_weight: float
    latent_share: float
    noise_draws: int
    noise_units: int
    noise_share: float

    def __call__(self, training: Training) -> FittedModel:
        from pyod_context.model.torch.shallow import train_shallow

        features, rows = training.features, training.rows
        held_out, rng = training.held_out, training.rng
        seed = int(rng.integers(2**63))
        train_rows = rows.take(~held_out)
        n_present = np.maximum((~np.isnan(rows.values)).sum(axis=0), 1)
        one_hot = OneHot(
            Classes.commonest(Counts.of(rows.codes, features.code_sizes), _MAX_CATEGORIES),
            np.nansum(rows.values.clip(0, 1), axis=0) / n_present,
        )
        sample = one_hot(train_rows.take(rng.permutation(train_rows.size)[:_MAX_SAMPLE_ROWS]))
        encoder, decoder = train_shallow(
            lambda indices: one_hot(train_rows.take(indices)).clip(0, 1),
            train_rows.size,
            means=sample.clip(0, 1).mean(axis=0),
            latent_share=self.latent_share,
            mean_weight=self.mean_weight,
            schedule=self.schedule,
            seed=seed,
        )
        columns = features.column_sums([features.content[field] for field in one_hot.fields])
        model = ReconstructionModel(one_hot, encoder, decoder, columns)

        latent = encoder.relu(sample)
        noisy = add_latent_noise(latent, self.noise_draws, self.noise_units, self.noise_share, rng)
        synthetic = model.errors(model.decode(noisy)).sum(axis=1)
        synthetic = np.resize(synthetic, round(self.noise_share * rows.size))
        raw = in_chunks(model, model.chunk_rows, rows).scores
        return FittedModel(model, raw, _RESOLUTION, synthetic)


def add_latent_noise(
    latent: np.ndarray, n_draws: int, n_units: int, share: float, rng: np.random.Generator
) -> np.ndarray:
    """Return a `share` of the latent rows, with `n_units` units moved to the tails.

    For each unit, `n_draws` values are drawn from the normal that fits it. Those beyond the 1.5 IQR
    fences replace its value in the chosen rows.
    """
    noisy = rng.choice(latent, round(share * len(latent)), replace=False)
    for unit in rng.permutation(latent.shape[1])[:n_units]:
        draws = rng.normal(latent[:, unit].mean(), latent[:, unit].std(), n_draws)
        low, high = np.quantile(draws, [0.25, 0.75])
        tails = draws[np.abs(draws - (low + high) / 2) > 2 * (high - low)]
        if len(tails):
            noisy[:, unit] = rng.choice(tails, len(noisy))
    return noisy
