"""Column types for log messages, which `text=` names.

A message's template is its text with the variable parts masked, such as "paid <*> by card".
`infer_schema` turns a column of messages into two: `Message`, the category of its template, and
`Figures`, how far its numbers lie outside their usual ranges.

export/FORMAT.md specifies the masking rules. A model keeps the rule that it was fitted with.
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

_MAX_MESSAGE_LENGTH = 1_000
"""The most characters of a message that are read: enough to identify it, at a bounded cost."""

_SEPARATORS = r""" =,;|()\[\]{}<>"'"""
_UNSPACED = "\u0e00-\u0e7f\u2e80-\u9fff\uac00-\ud7af\uff00-\uffef"
"""The character ranges of Thai, Chinese, Japanese and Korean.

These put no space between a word and a number.
"""

_SPACES = re.compile(r"[ \t\r\n]+")
_VARIABLE = re.compile(
    r"[0-9/\\@]|^(Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)$"
)
_PIECE = re.compile(r"[A-Za-z0-9]+(?:\.[0-9]+)*")
_MASK_RUN = re.compile(r"<\*>(?:,? <\*>|,<\*>)+")
_QUOTED = re.compile(r""""[^"]+"|(?<![A-Za-z])'[^']+'""")
_AROUND_A_MASK = re.compile(r"\b([A-Za-z]+) <\*>(?= (\[?[A-Za-z]+))")
_NUMBER = re.compile(r"(-?[0-9]{1,15}(?:\.[0-9]{1,15})?)(?:[A-Za-z]{1,3}|%)?[.:]?")

_MAX_NUMBERS = 8
"""Only this many of a message's variable parts, the first ones, are judged as numbers."""

_MIN_WORDS = 3
"""The fewest words that must stay unmasked when a template is generalized.

With fewer, "job <*>" would absorb "job failed".
"""

_MIN_TEMPLATE_ROWS = 3
"""The fewest rows for a template to be learned. A rarer one may hold a password or a name."""

_MIN_COMMON_ROWS = 10
"""A masked text with this many rows is a template as it stands. Rarer ones may be generalized."""

_MIN_VARIANTS = 4
"""A word is variable if this many rare texts differ only in that word."""

_MIN_OBSERVATIONS = 10
"""With fewer numbers at one position of a template, no range is learned for that position."""

_TAIL_SHARE = 0.01
"""A number's usual range leaves out this share at each end, since training may hold outliers."""

_MIN_LOG_MARGIN = math.log(2)
"""The smallest margin around a number's usual range, on a log scale: a factor of two."""

_MARGIN_WIDTHS_BELOW = 3
"""The margin below a range, in widths of the range. A few random ports or IDs are always small."""

_MIN_MESSAGES = 20
"""The fewest distinct texts for a column to look like log messages and not a plain category."""


@dataclass(frozen=True)
class TemplateRule:
    """How messages are split into tokens, and how a template may be generalized.

    Attributes
    ----------
    token
        The pattern of one token.
    longest_name
        The most consecutive words that one mask may replace.
    cuts_single_tokens
        Whether a message that is a single token is split at its punctuation.
    masks_quotes
        Whether all quoted text may be masked at once.
    """

    token: re.Pattern[str]
    longest_name: int
    cuts_single_tokens: bool
    masks_quotes: bool

    def masked(self, message: str) -> str:
        """Mask each token that has a digit, a slash or an @, or names a day or a month."""
        text = _normalize(message)
        text = self._token_pattern(text).sub(
            lambda t: MASK if _VARIABLE.search(t[0]) else t[0], text
        )
        return _MASK_RUN.sub(MASK, text)

    def numbers_in(self, message: str) -> list[float]:
        """Return each masked token as a number, which may have a short unit; or else NaN."""
        text = _normalize(message)
        parts = [
            token for token in self._token_pattern(text).findall(text) if _VARIABLE.search(token)
        ]
        found = map(_NUMBER.fullmatch, parts[:_MAX_NUMBERS])
        return [float(number[1]) if number else math.nan for number in found]

    def template_of(self, message: str, known: Container[str]) -> str:
        """Return the masked text, or if it is not `known`, its first generalization that is."""
        text = self.masked(message)
        if text in known:
            return text
        return next((option for option in self._generalizations(text) if option in known), text)

    def templates_for(self, counts: Counter[str], known: Container[str]) -> list[str]:
        """Return the new templates to learn from masked texts and their counts.

        A name has no digit to mark it as variable, so rare texts that differ only in a few words
        share one template. A rare text's word is also masked if the words on either side of it
        surround a mask in another template.
        """
        rare = {
            text: list(self._generalizations(text))
            for text, n in counts.items()
            if n < _MIN_COMMON_ROWS
        }
        n_variants = Counter(option for options in rare.values() for option in set(options))
        accepted = {*counts, *(option for option, n in n_variants.items() if n >= _MIN_VARIANTS)}
        mask_neighbours = {pair for text in accepted for pair in _AROUND_A_MASK.findall(text)}

        def is_supported(text: str, option: str) -> bool:
            added = {*_AROUND_A_MASK.findall(option)} - {*_AROUND_A_MASK.findall(text)}
            return option in known or option in accepted or bool(added & mask_neighbours)

        rows = Counter[str]()
        for text, n in counts.items():
            supported = (option for option in rare.get(text, ()) if is_supported(text, option))
            template = next(supported, text)
            rows[template] += n
        return [
            text
            for text, n in rows.items()
            if text not in known and (n >= _MIN_TEMPLATE_ROWS or not text)
        ]

    def _token_pattern(self, text: str) -> re.Pattern[str]:
        is_one_token = self.cuts_single_tokens and self.token.fullmatch(text)
        return _PIECE if is_one_token else self.token

    def _generalizations(self, template: str) -> Iterator[str]:
        """Yield versions of the template with more masked, in order of preference.

        The mask replaces all quoted text, or one word, or is inserted before a word (for a name
        that was empty), or replaces several consecutive words.
        """
        words = [token.span() for token in self.token.finditer(template) if token[0] != "*"]
        if self.masks_quotes:
            unquoted = _QUOTED.sub(lambda quote: quote[0][0] + MASK + quote[0][0], template)
            if unquoted != template:
                yield unquoted
        for length in range(1, self.longest_name + 1):
            if len(words) - length >= _MIN_WORDS:
                for (start, _), (_, end) in zip(words, words[length - 1 :], strict=False):
                    yield _MASK_RUN.sub(MASK, template[:start] + MASK + template[end:])
            if length == 1 and len(words) >= _MIN_WORDS:
                for start, _ in words:
                    yield _MASK_RUN.sub(MASK, f"{template[:start]}{MASK} {template[start:]}")


RULES = {
    1: TemplateRule(
        re.compile(f"[^{_SEPARATORS}]+"),
        longest_name=1,
        cuts_single_tokens=False,
        masks_quotes=False,
    ),
    2: TemplateRule(
        re.compile(f"[{_UNSPACED}]+|[^{_SEPARATORS}{_UNSPACED}]+"),
        longest_name=3,
        cuts_single_tokens=True,
        masks_quotes=True,
    ),
}
LATEST_RULE = 2


@dataclass(frozen=True)
class Message(Category):
    """A category whose vocabulary holds templates. `rule` is their rule's key in `RULES`."""

    kind: ClassVar[str] = "message"
    rule: int = 1

    def extended(self, cells: pd.Series, *, gaps: bool = True) -> Self:
        indices, values = distinct(cells)
        rule = RULES[self.rule]
        texts = [*map(rule.masked, map(as_text, values)), ""]  # Missing cells have index -1.
        counts = Counter[str]()
        for index, n_rows in Counter(indices.tolist()).items():
            counts[texts[index]] += n_rows
        templates = rule.templates_for(counts, self._codes)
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
    """How far the most unusual number in a message lies outside its range. It is usually 0.

    `source` names the column of messages. `ranges` maps a masked text to the usual [low, high] of
    each of its variable parts, or None where a part is not numeric or was too rarely seen.
    """

    kind: ClassVar[str] = "figures"
    source: Name = ""
    ranges: dict[str, list[list[float] | None]] = field(default_factory=dict)
    rule: int = 1

    @classmethod
    def of(cls, source: Name, cells: pd.Series) -> Self:
        """Learn the usual ranges of the numbers in a column of messages."""
        indices, values = distinct(cells)
        rule = RULES[LATEST_RULE]
        found = defaultdict[tuple[str, int], list[float]](list)
        counts = np.bincount(indices + 1)[1:]
        for text, n_rows in zip(map(as_text, values), counts, strict=False):
            template = rule.masked(text)
            for position, number in enumerate(rule.numbers_in(text)):
                found[template, position] += [number] * min(n_rows, _MIN_OBSERVATIONS)
        ranges = defaultdict[str, list[list[float] | None]](list)
        for (template, _), numbers in found.items():
            is_known = len(numbers) >= _MIN_OBSERVATIONS and not np.isnan(numbers).any()
            ends = np.quantile(numbers, [_TAIL_SHARE, 1 - _TAIL_SHARE], method="nearest")
            ranges[template].append(ends.tolist() if is_known else None)
        kept = {template: bounds for template, bounds in ranges.items() if any(bounds)}
        return cls(f"{source} (number)", source=source, ranges=kept, rule=LATEST_RULE)

    def encode(self, cells: pd.Series) -> np.ndarray:
        return map_distinct(cells, self.encode_one, np.float64)

    def encode_one(self, value: object) -> float:
        return self.most_unusual_number(value)[0]

    def most_unusual_number(self, value: object) -> tuple[float, float, list[float]]:
        """Return the excess, the value and the usual range of a message's most unusual number.

        If no number in it has a known range, return 0, NaN and an empty list.
        """
        text = as_text(value)
        rule = RULES[self.rule]
        options = [(0.0, math.nan, list[float]())]
        if ranges := self.ranges.get(rule.masked(text)):
            for number, ends in zip(rule.numbers_in(text), ranges, strict=False):
                if ends and not math.isnan(number):
                    options.append((_excess(number, *ends), number, ends))
        return max(options, key=lambda option: (option[0], bool(option[2])))


def are_messages(sample: list[object]) -> bool:
    """Return whether most texts have several words, and they share far fewer templates."""
    texts = {value for value in sample if isinstance(value, str)}
    if len(texts) < _MIN_MESSAGES:
        return False
    templates = Counter(map(RULES[LATEST_RULE].masked, texts))
    n_wordy = sum(n for text, n in templates.items() if sum(map(str.isalpha, text.split())) > 1)
    return n_wordy > len(texts) / 2 and len(templates) <= len(texts) / 2


def _excess(number: float, low: float, high: float) -> float:
    """Return how far a number lies beyond the margins around its range, on a signed log scale.

    The margin above is as wide as the range itself, so that a counter may go on counting.
    """
    x, low, high = (math.copysign(math.log1p(abs(n)), n) for n in (number, low, high))
    above = max(high - low, _MIN_LOG_MARGIN)
    below = max(_MARGIN_WIDTHS_BELOW * (high - low), _MIN_LOG_MARGIN)
    return max(x - high - above, low - below - x, 0.0)


def _normalize(message: str) -> str:
    """Truncate a message, and collapse its whitespace."""
    return _SPACES.sub(" ", message[:_MAX_MESSAGE_LENGTH]).strip(" ")
