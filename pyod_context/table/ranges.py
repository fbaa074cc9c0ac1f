"""Whether a cell lies within the words that say what is usual, as a reader would judge it."""

import numpy as np
import pandas as pd

from pyod_context.table.columns import WEEKDAYS, Category, Column, Datetime


def are_within(column: Column, cells: np.ndarray, phrases: np.ndarray) -> np.ndarray:
    """`cells` are encoded, and each has one of an `Expectation`'s phrases."""
    is_within = np.zeros(len(cells), bool)
    for phrase, rows in pd.Series(phrases).groupby(phrases).indices.items():
        if isinstance(column, Category):
            is_within[rows] = _are_listed(column, cells[rows], phrase)
        elif phrase == "missing":
            is_within[rows] = np.isnan(cells[rows])
        else:
            within = _are_in_hours if isinstance(column, Datetime) else _are_in_span
            is_within[rows] = within(cells[rows], phrase)
    return is_within


def _are_listed(column: Category, codes: np.ndarray, phrase: str) -> list[bool]:
    words = ((column.vocabulary[code - 1] or "missing") if code else "unseen" for code in codes)
    return [f", {word}, " in f", {phrase}, " for word in words]


def _are_in_span(numbers: np.ndarray, phrase: str) -> np.ndarray:
    """A reason shows six digits of a number, so one that rounds to an end is within."""
    ends = np.array(phrase.replace(",", "").split(" to "), float)[[0, -1]]
    low, high = ends + np.abs(ends) * [-5e-6, 5e-6]
    return (low <= numbers) & (numbers <= high)


def _are_in_hours(seconds: np.ndarray, phrase: str) -> np.ndarray:
    """The phrase is such as "22:00 to 06:00 on Mon, Tue"."""
    hours, _, named = phrase.partition(" on ")
    start, end = (int(time[:2]) for time in hours.split(" to "))
    days, hour = np.divmod(np.where(np.isfinite(seconds), seconds, np.nan) // 60 / 60, 24)
    usual_days = [place for place, day in enumerate(WEEKDAYS) if day in named or not named]
    return ((hour - start) % 24 <= ((end - start) % 24 or 24)) & np.isin(days % 7, usual_days)
