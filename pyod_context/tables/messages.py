"""Turn a message into its template: the text with its variable parts masked.

export/FORMAT.md specifies the rules. A model keeps the rule that it was fitted with.

A column of messages gives two: each one's template, and how far out its numbers are.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from pyod_context.tables.columns import UNSEEN, Category, Number, distinct, map_distinct
from pyod_context.tables.frames import Name
from pyod_context.tables.values import as_text

MASK = "<*>"

_LONGEST = 1_000
"""Only so many characters are read. They say what a message is, and they bound its cost."""

_SEPARATORS = r""" =,;|()\[\]{}<>"'"""
_UNSPACED = "\u0e00-\u0e7f\u2e80-\u9fff\uac00-\ud7af\uff00-\uffef"
"""Thai, Chinese, Japanese and Korean, which put no space between a word and a number."""

_SPACES = re.compile(r"[ \t\r\n]+")
_VARIABLE = re.compile(
    r"[0-9/\\@]|^(Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)$"
)
_PIECE = re.compile(r"[A-Za-z0-9]+(?:\.[0-9]+)*")
_LIST = re.compile(r"<\*>(?:,? <\*>|,<\*>)+")
_QUOTED = re.compile(r""""[^"]+"|(?<![A-Za-z])'[^']+'""")
_AROUND_A_MASK = re.compile(r"\b([A-Za-z]+) <\*>(?= (\[?[A-Za-z]+))")
_NUMBER = re.compile(r"(-?[0-9]{1,15}(?:\.[0-9]{1,15})?)(?:[A-Za-z]{1,3}|%)?[.:]?")

_MOST_NUMBERS = 8
"""Of a message's variable parts, the first so many may be judged as numbers."""

_LEAST_WORDS = 3
"""So many must remain beside a new mask. With fewer, "job <*>" would take in "job failed"."""

_LEAST_ROWS = 3
"""A template with fewer rows is not learned, since it may hold a password or a name."""

_LEAST_NAMES, _COMMON = 4, 10
"""A word varies if templates that are seen under ten times have four different ones there;
or if it stands in one such between two words that have a mask between them in another."""


@dataclass(frozen=True)
class TemplateRule:
    """How messages are cut into tokens, and how a template may be widened.

    Attributes
    ----------
    longest_name
        The most words in a row that one mask may replace.
    cuts_single_tokens, masks_quotes
        Whether a message without spaces is cut at its punctuation, and whether all quoted text may
        be masked at once.
    """

    token: re.Pattern[str]
    longest_name: int
    cuts_single_tokens: bool
    masks_quotes: bool

    def masked(self, message: str) -> str:
        """Mask each token that has a digit, a slash or an @, or names a day or a month."""
        text = _plain(message)
        text = self._tokens(text).sub(lambda t: MASK if _VARIABLE.search(t[0]) else t[0], text)
        return _LIST.sub(MASK, text)

    def numbers_in(self, message: str) -> list[float]:
        """Return each masked token as a number, which may have a short unit; or else NaN."""
        text = _plain(message)
        parts = [token for token in self._tokens(text).findall(text) if _VARIABLE.search(token)]
        found = map(_NUMBER.fullmatch, parts[:_MOST_NUMBERS])
        return [float(number[1]) if number else math.nan for number in found]

    def template_of(self, message: str, known: Container[str]) -> str:
        """Return the masked text; or if that is not `known`, the first wider template that is."""
        text = self.masked(message)
        return text if text in known else next((t for t in self._wider(text) if t in known), text)

    def templates_for(self, counts: Counter[str], known: Container[str]) -> list[str]:
        """Return the new templates to learn from masked texts and their counts.

        A name has no digit to give it away, so rare texts that differ only in a few words share
        one template.
        """
        rare = {text: [*self._wider(text)] for text, n in counts.items() if n < _COMMON}
        families = Counter(option for options in rare.values() for option in set(options))
        opened = {*counts, *(option for option, n in families.items() if n >= _LEAST_NAMES)}
        slots = {pair for text in opened for pair in _AROUND_A_MASK.findall(text)}

        def is_open(text: str, option: str) -> bool:
            added = {*_AROUND_A_MASK.findall(option)} - {*_AROUND_A_MASK.findall(text)}
            return option in known or option in opened or bool(added & slots)

        rows = Counter[str]()
        for text, n in counts.items():
            rows[
                next((option for option in rare.get(text, ()) if is_open(text, option)), text)
            ] += n
        return [
            text for text, n in rows.items() if text not in known and (n >= _LEAST_ROWS or not text)
        ]

    def _tokens(self, text: str) -> re.Pattern[str]:
        is_one_token = self.cuts_single_tokens and self.token.fullmatch(text)
        return _PIECE if is_one_token else self.token

    def _wider(self, template: str) -> Iterator[str]:
        """Yield the template with a mask for its quotes, a word, an empty name or a few words."""
        words = [token.span() for token in self.token.finditer(template) if token[0] != "*"]
        if self.masks_quotes:
            unquoted = _QUOTED.sub(lambda quote: quote[0][0] + MASK + quote[0][0], template)
            if unquoted != template:
                yield unquoted
        for length in range(1, self.longest_name + 1):
            if len(words) - length >= _LEAST_WORDS:
                for (start, _), (_, end) in zip(words, words[length - 1 :], strict=False):
                    yield _LIST.sub(MASK, template[:start] + MASK + template[end:])
            if length == 1 and len(words) >= _LEAST_WORDS:
                for start, _ in words:
                    yield _LIST.sub(MASK, f"{template[:start]}{MASK} {template[start:]}")


RULES = {
    1: TemplateRule(re.compile(f"[^{_SEPARATORS}]+"), 1, False, False),
    2: TemplateRule(re.compile(f"[{_UNSPACED}]+|[^{_SEPARATORS}{_UNSPACED}]+"), 3, True, True),
}
LATEST_RULE = 2


def _plain(message: str) -> str:
    return _SPACES.sub(" ", message[:_LONGEST]).strip(" ")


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
