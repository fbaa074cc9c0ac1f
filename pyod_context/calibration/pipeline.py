"""A fitted model with its calibration: everything between encoded rows and scores."""

from dataclasses import dataclass, replace
from typing import Literal, Self, TypeAlias

import numpy as np
import pandas as pd

from pyod_context.calibration.rarity import Rarity
from pyod_context.calibration.scales import Grouping, Scales, match
from pyod_context.features.layout import Layout, Rows
from pyod_context.features.model import Fitted, Model, Scored

Method: TypeAlias = Literal["held_out", "max"] | None

RAW_LIMIT = 1e30


@dataclass(frozen=True)
class Pipeline:
    """score = (raw - location) / scale + the rarity of a chosen context.

    Attributes
    ----------
    learned : (codes,) for each column of `Rows.groups`
        How many training rows each group had.
    groups, group_rows : (calibration groups, columns of `Rows.groups`) and (calibration groups,)
        The groups of the rows last calibrated on, and their sizes.
    resolution, synthetic
        See `Fitted`.
    """

    layout: Layout
    model: Model
    method: Method
    rarity: Rarity | None
    learned: list[np.ndarray]
    resolution: float
    synthetic: np.ndarray
    scales: Scales
    groups: np.ndarray
    group_rows: np.ndarray

    @classmethod
    def fit(
        cls,
        layout: Layout,
        fitted: Fitted,
        method: Method,
        rows: Rows,
        held_out: np.ndarray,
        validation: Rows | None,
    ) -> tuple[Self, np.ndarray]:
        """Calibrate a model. Return also the training rows' scores, as new rows would get them."""
        rarity = Rarity.fit(layout, rows) if layout.context and not layout.is_given else None
        learned = [
            np.bincount(codes, minlength=size)
            for codes, size in zip(rows.groups.T, layout.group_sizes, strict=True)
        ]
        for counts in learned:
            counts[0] = 0
        pipeline = cls(
            layout,
            fitted.model,
            method,
            rarity,
            learned,
            fitted.resolution,
            fitted.synthetic,
            Scales.identity(),
            rows.groups[:0],
            np.zeros(0),
        )
        raw, is_own = _rounded(fitted.raw), np.ones(rows.size, bool)
        if method != "held_out":
            return pipeline._calibrate(rows, raw, is_own, rows)
        raw[~held_out] = match(raw[~held_out], raw[held_out])
        if validation is None:
            return pipeline._calibrate(rows, raw, is_own, rows.take(held_out))
        fresh = pipeline.raw_score(validation)
        raw, is_own = (
            np.append(match(raw, fresh), fresh),
            np.append(is_own, np.zeros(len(fresh), bool)),
        )
        pipeline, scores = pipeline._calibrate(rows.join(validation), raw, is_own, validation)
        return pipeline, scores[is_own]

    def recalibrate(self, rows: Rows) -> tuple[Self, np.ndarray]:
        """Calibrate on rows that the model did not learn from. Return also their scores."""
        return self._calibrate(rows, self.raw_score(rows), np.zeros(rows.size, bool), rows)

    def raw_score(self, rows: Rows) -> np.ndarray:
        return _rounded(self.model(rows).raw)

    def synthetic_scores(self) -> np.ndarray:
        return self.scales(self.synthetic, np.zeros((len(self.synthetic), len(self.learned)), int))

    def __call__(self, rows: Rows) -> Scored:
        """Calibrated scores, and each cell's contribution."""
        raw, cells = self.model(rows)
        scores = self.scales(_rounded(raw), rows.groups)
        if self.rarity is None:
            return Scored(scores, cells)
        rarity = self.rarity(rows)
        cells[:, self.layout.scored.index(self.layout.context[0])] += rarity / self.rarity.weight
        return Scored(scores + rarity, cells)

    def thresholds(self, threshold: float) -> pd.DataFrame:
        """Each calibration group, its rows, and the raw score at which it reaches `threshold`."""
        parts = Grouping.of(self.layout).parts
        cuts = np.full(len(self.groups), threshold)
        if self.rarity:
            typical = np.zeros((len(cuts), len(self.layout.covariates)))
            cuts -= self.rarity(Rows(self.groups, typical, typical, typical))
        location, log_scale = self.scales.spread(self.groups)
        columns = [self.layout.describe_group(part, self.groups[:, part]) for part in parts]
        columns += [
            pd.Series(self.group_rows, name="n_rows"),
            pd.Series(location + cuts * np.exp(log_scale), name="threshold"),
        ]
        return pd.concat(columns, axis=1)

    def _calibrate(
        self, rows: Rows, raw: np.ndarray, is_own: np.ndarray, fresh: Rows
    ) -> tuple[Self, np.ndarray]:
        """`fresh` are rows that the model did not learn from."""
        # Scales by context would cancel the evidence that a chosen context carries.
        grouping = Grouping.of(self.layout) if self.layout.is_given else Grouping.none()
        if self.method == "held_out":
            learned = [self.learned[part] for part in grouping.parts]
            scales, scores = Scales.of_spreads(
                grouping, raw, rows.groups, self.resolution, learned, is_own
            )
            scales = (
                scales.with_unknown(fresh, self.raw_score, scores) if grouping.parts else scales
            )
        else:
            scales = (
                Scales.of_maxima(grouping, raw, rows.groups, self.resolution)
                if self.method
                else Scales.identity()
            )
            scores = scales(raw, rows.groups)
        if self.rarity:
            scores = scores + np.where(is_own, self.rarity(rows, own=True), self.rarity(rows))
        groups, group_rows = Grouping.of(self.layout).tally(rows.groups)
        return replace(self, scales=scales, groups=groups, group_rows=group_rows), scores


def _rounded(raw: np.ndarray) -> np.ndarray:
    """Float32's digits. The last few of float64 vary with the batch, and would flip tied labels."""
    return raw.clip(-RAW_LIMIT, RAW_LIMIT).round(12).astype(np.float32).astype(np.float64)
