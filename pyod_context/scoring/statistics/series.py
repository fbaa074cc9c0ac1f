"""What the fit and history's signals both ask of a number over time."""

import pandas as pd

WINSORIZED_AT = 0.95
"""A mean distance is of distances clipped at this quantile, so that a few wild cells set none."""

_RISES, _LEAST_RISES = 10, 20
"""A counter rises ten times for each reset, even if it is reset daily. A few may be chance."""


def counts_upwards(changes: pd.Series) -> bool:
    """Whether these changes of a number, from each reading to the next, are a counter's."""
    return (changes > 0).sum() > max(_RISES * (changes < 0).sum(), len(changes) / 4, _LEAST_RISES)
