"""King et al.'s calibration, by each context's highest score."""

from dataclasses import replace

import numpy as np

from pyod_context.scoring.adjustments.scales import Scales
from pyod_context.scoring.features import Features
from pyod_context.scoring.grouping import grouping_of
from pyod_context.table.columns import UNSEEN


def scales_of_maxima(
    features: Features, raw: np.ndarray, groups: np.ndarray, resolution: float
) -> Scales:
    """Divide by the group's highest score, or an unseen group by all rows'.

    Scores that can be negative, such as log densities, are first measured from the lowest.
    """
    grouping = grouping_of(features)
    lowest, is_lone = min(float(raw.min()), 0.0), len(grouping.sizes) == 1
    keys, places = np.unique(
        groups[:, 0] if is_lone else grouping.keys(groups), return_inverse=True
    )
    highest = np.full(len(keys), resolution)
    np.maximum.at(highest, places, raw - lowest)
    entries = np.column_stack([np.zeros(len(keys)), np.log(highest / highest.max())])
    entries[keys == UNSEEN] = 0
    tables = tuple(np.zeros((size, 2)) for size in grouping.sizes)
    if is_lone:
        tables[0][keys] = entries
    scales = Scales(np.array([lowest, np.log(highest.max())]), tables)
    if not grouping.strides:
        return scales
    return replace(scales, strides=grouping.strides, keys=keys, combined=entries)
