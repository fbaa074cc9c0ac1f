"""Number the distinct rows of some columns."""

import numpy as np
import pandas as pd


def numbered(*columns: object) -> np.ndarray:
    """From 0, in the order that they come. Gaps are equal."""
    table = pd.DataFrame(dict(enumerate(columns)))
    return table.groupby([*table], sort=False, dropna=False, observed=True).ngroup().to_numpy(int)
