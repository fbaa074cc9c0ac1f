"""Heuristics that tell identifiers from measurements, and recurring IDs from unique ones.

`inference` uses them to decide whether a column is a number, a category, or left out.
"""

import re
from typing import Any

import numpy as np
import pandas as pd

from pyod_context.tables.columns import distinct
from pyod_context.tables.frames import Name
from pyod_context.tables.sampling import sample_values
from pyod_context.tables.values import as_text

_MIN_ROWS_FOR_ID = 50
"""The fewest rows in which unique values suggest an ID. In fewer, they may be unique by chance."""

_ID_WORDS = (
    r"id|code|port|zip|status|proto(col)?|errno|[pug]id|(zip|post|status|error)code|[sd]port"
    r"|(src|dst|dest|source|local|remote|client|server)port|(account|user|event|session)id"
    r"|(card|phone|account)[\W_]?(no|number)"
)
_ID_NAME = re.compile(
    rf"(?i:(^|[\W_])({_ID_WORDS}))$|[a-z](ID|Id|Port|Code|Status)$|(?i:^(card|phone|account))$"
    r"|^id\.\w+_p$|(?i:zip|zipcode|postcode)$"
)
"""Column names that suggest an ID. They include Zeek's ports, such as id.orig_p."""

_VERSION_NAME = re.compile(r"(?i:(^|[\W_])(version|ver|release|firmware))$|[a-z]Version$")
_VERSION = re.compile(r"\d{1,3}\.(\d{1,3})")

_DOTTED = re.compile(r"\d{1,3}\.\d{1,3}(\.\d{1,2}|-[a-z][\w.]*)*")

_MAX_VERSIONS = 20
"""The most distinct texts like 1.9 and 1.10 that are taken for version numbers.

More are taken for hand-typed prices, unless the column's name says otherwise.
"""

_MAX_VALUES_PER_LONG_VERSION = 20
"""If one value in this many is like 1.2.3 or 1.2-beta, those are versions and not typos."""

_LONG_NUMBER = re.compile(r"\d{15,}(\.0)?|\+\d{10,}")
"""Matches a card or phone number. Counts of bytes or nanoseconds are seldom all this long."""

_MIN_DISTINCT_IDS = 200
"""The fewest distinct whole numbers that can be taken for IDs by their distribution alone.

Ages and percentages also fill their range evenly, but have fewer distinct values.
"""

_MAX_DISTANCE_FROM_UNIFORM = 0.06
"""The largest Kolmogorov-Smirnov distance of IDs from a uniform spread. A bell curve has 0.1."""

_MAX_COUNT_AUTOCORRELATION = 0.2
"""The largest correlation between the log counts of neighbouring values in a column of IDs.

Neighbouring measurements are about equally common, so their counts correlate above this.
"""

_ROW_NUMBER_NAME = re.compile(
    r"(?i)|#|_?id|(row|line|record|index|idx|seq|n|no|nr|level|unnamed)(?![a-z]).*"
)
"""Column names under which an export numbers its rows."""


def is_counter(whole: np.ndarray) -> bool:
    """Return whether whole numbers look like a row ID.

    They must never repeat, and either only rise or lie so densely that random draws from their
    range would repeat about ten times or more.
    """
    n = len(whole)
    if n < _MIN_ROWS_FOR_ID or len(pd.unique(whole)) < n:
        return False
    return bool(np.all(whole[1:] > whole[:-1]) or whole.max() - n * n / 20 < whole.min())


def are_long(sample: list[Any]) -> bool:
    """Return whether all values have so many digits that they can only be IDs or timestamps."""
    return all(_LONG_NUMBER.fullmatch(as_text(value).strip()) for value in sample)


def are_serial_numbers(whole: np.ndarray) -> bool:
    """Return whether nearly all numbers have eight digits or more, and most are not round."""
    return bool(np.mean(whole >= 1e7) > 0.9 and np.mean(np.unique(whole) % 100 == 0) < 0.5)


def is_called_id(name: Name) -> bool:
    return isinstance(name, str) and bool(_ID_NAME.search(name.strip()))


def is_identifier(name: Name, whole: np.ndarray) -> bool:
    """Return whether whole numbers are IDs, judging by the column's name or their distribution.

    IDs fill their range evenly, and how common one is says nothing of its neighbours. A column
    without a name never holds IDs, since whoever built an array chose its numbers as features.
    """
    if not isinstance(name, str):
        return False
    values, counts = np.unique(whole, return_counts=True)
    if is_called_id(name):
        # A constant or a 0/1 flag stays a number.
        return len(values) > 2 or (values.max() > 1 and len(values) > 1)
    if len(values) < _MIN_DISTINCT_IDS:
        return False
    # Trim 1% at each end, where any codes for "unknown" lie.
    n_trimmed = len(values) // 100
    values = values[n_trimmed:-n_trimmed]
    log_counts = np.log(counts[n_trimmed:-n_trimmed])
    deviations = (values - values[0]) / np.ptp(values) - np.linspace(0, 1, len(values))
    is_uniform = np.abs(deviations).max() < _MAX_DISTANCE_FROM_UNIFORM
    # Equal counts must centre to exactly zero, whatever the rounding of their mean.
    centred = log_counts - log_counts.mean() if np.ptp(log_counts) else np.zeros_like(log_counts)
    autocovariance = centred[1:] @ centred[:-1]
    return is_uniform and autocovariance <= _MAX_COUNT_AUTOCORRELATION * (centred @ centred)


def are_versions(name: Name, values: list[Any]) -> bool:
    """Return whether distinct texts such as 1.10 are version numbers and not decimals.

    They are if the column's name says so, if one in twenty is like 1.2.3 or 1.2-beta, or if they
    are few and include both a one-digit minor version and .10, such as 1.9 and 1.10.
    """
    if isinstance(name, str) and _VERSION_NAME.search(name):
        return all(isinstance(value, str) for value in values)
    if all(isinstance(text, str) and _DOTTED.fullmatch(text) for text in values if text != ""):
        n_longer = sum(not _VERSION.fullmatch(text) for text in values if text != "")
        if n_longer * _MAX_VALUES_PER_LONG_VERSION >= len(values):
            return True
    found = [isinstance(text, str) and _VERSION.fullmatch(text) for text in values if text != ""]
    minors = {version[1] for version in found if version}
    has_both = "10" in minors and any(len(minor) == 1 for minor in minors)
    return has_both and all(found) and len(found) <= _MAX_VERSIONS


def share_of_new(cells: pd.Series) -> float:
    """Return the share of the last fifth's filled cells whose value is in no row before it."""
    indices = distinct(cells)[0]
    earlier, later = np.split(indices, [len(indices) * 4 // 5])
    if later.max() < 0:
        return 0.0
    # Values are numbered in order of first appearance, so a new value has a higher index.
    is_new = later > earlier.max(initial=-1)
    return float(np.mean(is_new[later >= 0]))


def values_recur(cells: pd.Series) -> bool:
    """Return whether a new row will probably hold a known value, by the Good-Turing estimate.

    A column that is too short to judge counts as recurring.
    """
    indices = distinct(cells)[0]
    counts = np.bincount(indices[indices >= 0])
    return len(cells) < _MIN_ROWS_FOR_ID or np.sum(counts == 1) <= len(cells) / 2


def names_events(name: Name, cells: pd.Series) -> bool:
    """Return whether a named column gives most rows an ID of their own, without spaces.

    Plain row numbers do not count, since each export starts them afresh. They are unbroken from 0
    or 1, and the column's name does not say what they number.
    """
    texts = [as_text(value).strip() for value in sample_values(cells)]
    if not (isinstance(name, str) and texts) or np.mean([" " in text for text in texts]) > 0.1:
        return False
    numbers = pd.to_numeric(cells, errors="coerce")
    is_unbroken = numbers.min() in (0, 1) and numbers.max() <= len(cells) and cells.is_unique
    return not (is_unbroken and _ROW_NUMBER_NAME.fullmatch(name.strip())) and not values_recur(
        cells
    )
