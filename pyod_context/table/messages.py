"""A column of messages gives two: each one's template, and how far out its numbers are."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from pyod_context.table.columns import UNSEEN, Category, Number, distinct, map_distinct
from pyod_context.table.frames import Name
from pyod_context.table.templates import LATEST_RULE, RULES
from pyod_context.table.values import as_text

_LEAST_NUMBERS = 10
"""With fewer in one place of a template, nothing is known of that place."""

_OUTER, _LEAST_MARGIN, _MARGINS_BELOW = 0.01, math.log(2), 3
"""A place's usual range leaves out this share at either end. A number is odd once it lies as far
again above it, on a log scale, so a counter may go on counting. Below, it takes three times as far,
since a few random ports or IDs are always small. It is at least twice as far out in any case."""

_LEAST_MESSAGES = 20
"""Distinct ones. A column with fewer serves well as a plain category."""


@dataclass(frozen=True)
class Message(Category):
    """A category whose vocabulary holds templates. `rule` is their key in `templates.RULES`."""

    kind: ClassVar[str] = "message"
    rule: int = 1

    def extended(self, cells: pd.Series, *, gaps: bool = True) -> Self:
        places, values = distinct(cells)
        texts, counts = [*map(RULES[self.rule].masked, map(as_text, values)), ""], Counter[str]()
        for place, n_rows in Counter(places.tolist()).items():
            counts[texts[place]] += n_rows
        templates = RULES[self.rule].templates_for(counts, self._codes)
        new = tuple(text for text in templates if text or gaps)
        self._refuse_too_many(len(self.vocabulary) + len(new))
        return replace(self, vocabulary=self.vocabulary + new) if new else self

    def encode(self, cells: pd.Series) -> np.ndarray:
        return map_distinct(cells, self.encode_one, np.int32)

    def encode_one(self, value: object) -> int:
        return self._codes.get(self.text_of(value), UNSEEN)

    def text_of(self, value: object) -> str:
        return RULES[self.rule].template_of(as_text(value), self._codes)

    def warn_of_twins(self, values: object) -> bool:
        return False


@dataclass(frozen=True)
class Figures(Number):
    """How far beyond its range the oddest number of a message in `source` lies. It is mostly 0.

    `ranges` has the usual lowest and highest number for each place of a masked text, or None.
    """

    kind: ClassVar[str] = "figures"
    source: Name = ""
    ranges: dict[str, list[list[float] | None]] = field(default_factory=dict)
    rule: int = 1

    @classmethod
    def of(cls, source: Name, cells: pd.Series) -> Self:
        places, values = distinct(cells)
        rule = RULES[LATEST_RULE]
        found = defaultdict[tuple[str, int], list[float]](list)
        for text, n_rows in zip(map(as_text, values), np.bincount(places + 1)[1:], strict=False):
            template = rule.masked(text)
            for place, number in enumerate(rule.numbers_in(text)):
                found[template, place] += [number] * min(n_rows, _LEAST_NUMBERS)
        ranges = defaultdict[str, list[list[float] | None]](list)
        for (template, _), numbers in found.items():
            is_known = len(numbers) >= _LEAST_NUMBERS and not np.isnan(numbers).any()
            ends = np.quantile(numbers, [_OUTER, 1 - _OUTER], method="nearest")
            ranges[template].append(ends.tolist() if is_known else None)
        kept = {template: own for template, own in ranges.items() if any(own)}
        return cls(f"{source} (number)", source=source, ranges=kept, rule=LATEST_RULE)

    def encode(self, cells: pd.Series) -> np.ndarray:
        return map_distinct(cells, self.encode_one, np.float64)

    def encode_one(self, value: object) -> float:
        return self.oddest(value)[0]

    def oddest(self, value: object) -> tuple[float, float, list[float]]:
        """Its distance beyond the margin, the number itself, and its range."""
        text, found = as_text(value), [(0.0, math.nan, list[float]())]
        if ranges := self.ranges.get(RULES[self.rule].masked(text)):
            both = zip(RULES[self.rule].numbers_in(text), ranges, strict=False)
            found += [(_beyond(x, *ends), x, ends) for x, ends in both if ends and x == x]
        return max(found, key=lambda option: (option[0], bool(option[2])))


def are_messages(sample: list[object]) -> bool:
    """Whether texts have words, and far fewer templates than values."""
    texts = {value for value in sample if isinstance(value, str)}
    if len(texts) < _LEAST_MESSAGES:
        return False
    templates = Counter(map(RULES[LATEST_RULE].masked, texts))
    n_wordy = sum(n for text, n in templates.items() if sum(map(str.isalpha, text.split())) > 1)
    return n_wordy > len(texts) / 2 and len(templates) <= len(texts) / 2


def _beyond(number: float, low: float, high: float) -> float:
    x, low, high = (math.copysign(math.log1p(abs(n)), n) for n in (number, low, high))
    above, below = (max(n * (high - low), _LEAST_MARGIN) for n in (1, _MARGINS_BELOW))
    return max(x - high - above, low - below - x, 0.0)
