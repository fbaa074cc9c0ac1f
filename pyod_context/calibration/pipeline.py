"""A fitted model with its calibration: everything between encoded rows and scores."""

from dataclasses import dataclass, replace
from typing import Literal, Self, TypeAlias

import numpy as np
import pandas as pd

from pyod_context.calibration.rarity import Rarity
from pyod_context.calibration.scales import Grouping, Scales, match
from pyod_context.features.layout import Layout, Rows, group_counts
from pyod_context.features.model import Fitted, Model, Scored

Method: TypeAlias = Literal["held_out", "max"] | None

RAW_LIMIT = 1e30

_CALIBRATED_RESOLUTION = 0.1


@dataclass(frozen=True)
class Pipeline:
    """score = (raw - location) / scale + the rarity of a chosen context.

    Attributes
    ----------
    learned : (codes,) for each column of `Rows.groups`
        How many training rows each group had.
    synthetic
        See `Fitted`.
    stages
        The scales from `fit`, then any from the last `recalibrate`. The latter correct the former,
        so a context that is absent from the new rows keeps its own scale.
    groups, group_rows : (calibration groups, columns of `Rows.groups`) and (calibration groups,)
        The groups met so far, and their sizes in the rows last calibrated on.
    """

    layout: Layout
    model: Model
    method: Method
    rarity: Rarity | None
    learned: list[np.ndarray]
    synthetic: np.ndarray
    stages: tuple[Scales, ...]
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
        learned = list(map(group_counts, rows.groups.T, layout.group_sizes))
        pipeline = cls(
            layout,
            fitted.model,
            method,
            rarity,
            learned,
            fitted.synthetic,
            (),
            rows.groups[:0],
            np.zeros(0),
        )
        raw, n_own, fresh = _rounded(fitted.raw), rows.size, rows.take(held_out)
        if method == "held_out":
            raw[~held_out] = match(raw[~held_out], raw[held_out])
        if method == "held_out" and validation is not None:
            reference = pipeline.raw_score(validation)
            raw, rows, fresh = (
                np.append(match(raw, reference), reference),
                rows.join(validation),
                validation,
            )
        pipeline, scores = pipeline._with_stage(rows, raw, fitted.resolution, n_own, fresh)
        return pipeline, scores[:n_own]

    def recalibrate(self, rows: Rows) -> tuple[Self, np.ndarray]:
        """Calibrate on rows that the model did not learn from. Return also their scores."""
        first = replace(self, stages=self.stages[:1])
        return first._with_stage(rows, first._scaled(rows), _CALIBRATED_RESOLUTION, 0, rows)

    def raw_score(self, rows: Rows) -> np.ndarray:
        return _rounded(self.model(rows).raw)

    def synthetic_scores(self) -> np.ndarray:
        return self._scale(self.synthetic, np.zeros((len(self.synthetic), len(self.learned)), int))

    def __call__(self, rows: Rows) -> Scored:
        """Calibrated scores, and each cell's contribution."""
        raw, cells = self.model(rows)
        scores = self._scale(_rounded(raw), rows.groups)
        if self.rarity is None:
            return Scored(scores, cells)
        rarity = self.rarity(rows)
        cells[:, self.layout.scored.index(self.layout.context[0])] += rarity / self.rarity.weight
        return Scored(scores + rarity, cells)

    def thresholds(self, threshold: float) -> pd.DataFrame:
        """Each calibration group, its rows, and the raw score at which it reaches `threshold`."""
        cuts = np.full(len(self.groups), threshold)
        if self.rarity:
            typical = np.zeros((len(cuts), len(self.layout.covariates)))
            cuts -= self.rarity(Rows(self.groups, typical, typical, typical))
        for scales in reversed(self.stages):
            location, log_scale = scales.spread(self.groups)
            cuts = location + cuts * np.exp(log_scale)
        figures = {"n_rows": self.group_rows, "threshold": cuts}
        keys = [
            self.layout.describe_group(p, self.groups[:, p]) for p in Grouping.of(self.layout).parts
        ]
        named = {f"{key.name} (context)" if key.name in figures else key.name: key for key in keys}
        return pd.DataFrame(named | figures)

    def _scale(self, raw: np.ndarray, groups: np.ndarray) -> np.ndarray:
        for scales in self.stages:
            raw = scales(raw, groups)
        return raw

    def _scaled(self, rows: Rows) -> np.ndarray:
        return self._scale(self.raw_score(rows), rows.groups)

    def _with_stage(
        self, rows: Rows, scores: np.ndarray, resolution: float, n_own: int, fresh: Rows
    ) -> tuple[Self, np.ndarray]:
        """The first `n_own` of `rows` are the training rows. The model did not learn `fresh`."""
        is_own = np.arange(rows.size) < n_own
        # Scales by context would cancel the evidence that a chosen context carries.
        grouping = Grouping.of(self.layout) if self.layout.is_given else Grouping.none()
        if self.method == "held_out":
            learned = [self.learned[part] for part in grouping.parts]
            scales, scores = Scales.of_spreads(
                grouping, scores, rows.groups, resolution, learned, is_own
            )
            scales = scales.with_unknown(fresh, self._scaled, scores) if grouping.parts else scales
        else:
            scales = (
                Scales.of_maxima(grouping, scores, rows.groups, resolution)
                if self.method
                else Scales.identity()
            )
            scores = scales(scores, rows.groups)
        if self.rarity:
            scores = scores + np.where(is_own, self.rarity(rows, own=True), self.rarity(rows))
        groups, group_rows = Grouping.of(self.layout).tally(rows.groups, self.groups)
        return replace(
            self, stages=(*self.stages, scales), groups=groups, group_rows=group_rows
        ), scores


def _rounded(raw: np.ndarray) -> np.ndarray:
    """Float32's digits. The last few of float64 vary with the batch, and would flip tied labels."""
    return raw.clip(-RAW_LIMIT, RAW_LIMIT).round(12).astype(np.float32).astype(np.float64)
