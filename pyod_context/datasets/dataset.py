"""What a loader returns."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Dataset:
    """A table `X`, its labels `y` (1 anomalous, 0 normal, -1 unknown) and its natural context.

    `notes` is what else the publisher says of each row, such as the kind of attack. It is for
    judging a detector, and never an input.
    """

    X: pd.DataFrame
    y: np.ndarray
    context: tuple[str, ...] = ()
    notes: pd.DataFrame = field(default_factory=pd.DataFrame)
