"""Tell names from measurements, and IDs that recur from those that never do."""

import re
from typing import Any

import numpy as np
import pandas as pd

from pyod_context.tables.columns import distinct
from pyod_context.tables.frames import Name
from pyod_context.tables.sampling import some_values
from pyod_context.tables.values import as_text

_ROWS_TO_TELL_AN_ID = 50
"""In fewer rows, ordinary values may never repeat by chance."""

_ID_WORDS = (
    r"id|code|port|zip|status|proto(col)?|errno|[pug]id|(zip|post|status|error)code|[sd]port"
    r"|(src|dst|dest|source|local|remote|client|server)port|(account|user|event|session)id"
    r"|(card|phone|account)[\W_]?(no|number)"
)
_ID_NAME = re.compile(
    rf"(?i:(^|[\W_])({_ID_WORDS}))$|[a-z](ID|Id|Port|Code|Status)$|(?i:^(card|phone|account))$"
    r"|^id\.\w+_p$"
)
"""The last are Zeek's ports."""

_VERSION_NAME = re.compile(r"(?i:(^|[\W_])(version|ver|release|firmware))$|[a-z]Version$")
_VERSION = re.compile(r"\d{1,3}\.(\d{1,3})")

_DOTTED = re.compile(r"\d{1,3}\.\d{1,3}(\.\d{1,2}|-[a-z][\w.]*)*")

_FEW_VERSIONS = 20
"""More such texts, without the name, are prices that were typed by hand."""

_LONG = re.compile(r"\d{15,}(\.0)?|\+\d{10,}")
"""A card's number, or a telephone's. Bytes and nanoseconds are seldom all so many."""

_LEAST_VALUES = 200
"""Ages and percentages fill their range evenly too, but have fewer."""

_EVEN = 0.06
"""How far IDs may stray from an even spread, as a share of them. A bell's values stray 0.1."""

_UNRELATED = 0.2
"""Neighbouring measurements are about equally common, which correlates their counts above this."""

_REPEATS = 0.01
"""An ID of events may repeat in this share of the rows, since training need not be clean."""


def is_counter(whole: np.ndarray) -> bool:
    """Whether whole numbers never repeat, though they only rise or chance would repeat ten."""
    n = len(whole)
    if n < _ROWS_TO_TELL_AN_ID or len(pd.unique(whole)) < n:
        return False
    return bool(np.all(whole[1:] > whole[:-1]) or whole.max() - n * n / 20 < whole.min())


def are_long(sample: list[Any]) -> bool:
    """Whether whole numbers all have as many digits as only a name or a clock does."""
    return all(_LONG.fullmatch(as_text(value).strip()) for value in sample)


def are_serial_numbers(whole: np.ndarray) -> bool:
    """Whether whole numbers have eight digits or more, and are not round like large amounts."""
    return bool(np.mean(whole >= 1e7) > 0.9 and np.mean(np.unique(whole) % 100 == 0) < 0.5)


def is_called_id(name: Name) -> bool:
    return isinstance(name, str) and bool(_ID_NAME.search(name.strip()))


def is_identifier(name: Name, whole: np.ndarray) -> bool:
    """Whether whole numbers are called IDs, or fill their range evenly with no likeness to their
    neighbours. A column without a name is never one: whoever made an array chose its numbers.
    """
    if not isinstance(name, str):
        return False
    values, counts = np.unique(whole, return_counts=True)
    if is_called_id(name):
        return len(values) > 2 or values.max() > 1 < len(values)
    if len(values) < _LEAST_VALUES:
        return False
    # The ends are left out, since they hold any codes for "unknown".
    inner = slice(len(values) // 100, -(len(values) // 100))
    values, sizes = values[inner], np.log(counts[inner])
    strays = (values - values[0]) / np.ptp(values) - np.linspace(0, 1, len(values))
    sizes = (sizes - sizes.mean()) * bool(np.ptp(sizes))
    return np.abs(strays).max() < _EVEN and sizes[1:] @ sizes[:-1] <= _UNRELATED * (sizes @ sizes)


def are_versions(name: Name, values: list[Any]) -> bool:
    """Whether texts such as 1.10 are versions.

    They are if the column is named so, if one in twenty is like 1.2.3 or 1.2-beta, or if they are
    few and have both 1.9 and 1.10.
    """
    if isinstance(name, str) and _VERSION_NAME.search(name):
        return all(isinstance(value, str) for value in values)
    if all(isinstance(text, str) and _DOTTED.fullmatch(text) for text in values if text != ""):
        n_longer = sum(not _VERSION.fullmatch(text) for text in values if text != "")
        if n_longer * _FEW_VERSIONS >= len(values):
            return True
    found = [isinstance(text, str) and _VERSION.fullmatch(text) for text in values if text != ""]
    minors = {version[1] for version in found if version}
    has_both = "10" in minors and any(len(minor) == 1 for minor in minors)
    return has_both and all(found) and len(found) <= _FEW_VERSIONS


def share_of_new(cells: pd.Series) -> float:
    """Of the last fifth of the rows: those whose value no earlier row has."""
    places = distinct(cells)[0]
    # Values are numbered as they first come.
    earlier, later = np.split(places, [len(places) * 4 // 5])
    return (
        float(np.mean((later > earlier.max(initial=-1))[later >= 0])) if later.max() >= 0 else 0.0
    )


def values_recur(cells: pd.Series) -> bool:
    """Whether a new row would more likely than not hold a known value, by Good and Turing."""
    places = distinct(cells)[0]
    counts = np.bincount(places[places >= 0])
    return len(cells) < _ROWS_TO_TELL_AN_ID or np.sum(counts == 1) <= len(cells) / 2


def names_events(name: Name, cells: pd.Series) -> bool:
    """Whether each row has an ID of its own: a word, and no row number that starts at 0 or 1."""
    texts = [as_text(value).strip() for value in some_values(cells)]
    is_word = bool(texts) and not any(" " in text for text in texts)
    is_row_number = pd.to_numeric(cells, errors="coerce").min() in (0, 1)
    is_unique = cells.dropna().duplicated().mean() <= _REPEATS
    return isinstance(name, str) and is_word and is_unique and not is_row_number
