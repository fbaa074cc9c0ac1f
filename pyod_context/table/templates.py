"""A message as its template: the text with its variable parts masked. FORMAT.md has the rule."""

import math
import re
from collections import Counter
from collections.abc import Container, Iterator

MASK = "<*>"

_LONGEST = 1_000
"""Only so many characters are read. They say what a message is, and they bound its cost."""

_SPACES = re.compile(r"[ \t\r\n]+")
_TOKEN = re.compile(r"""[^ =,;|()\[\]{}<>"']+""")
_VARIABLE = re.compile(
    r"[0-9/\\@]|^(Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)$"
)
_LIST = re.compile(r"<\*>(?:,? <\*>|,<\*>)+")
_AROUND_A_MASK = re.compile(r"\b([A-Za-z]+) <\*>(?= (\[?[A-Za-z]+))")
_NUMBER = re.compile(r"(-?[0-9]{1,15}(?:\.[0-9]{1,15})?)(?:[A-Za-z]{1,3}|%)?[.:]?")

_MOST_NUMBERS = 8
"""Of a message's variable parts, the first so many may be judged as numbers."""

_LEAST_WORDS = 3
"""Beside a word that varies. With fewer, "job <*>" would take in "job failed"."""

_LEAST_NAMES, _COMMON = 4, 10
"""A word varies if templates that are seen under ten times have four different ones there;
or if it stands in one such between two words that have a mask between them in another."""


def masked(message: str) -> str:
    """A token with a digit, a slash or an @, or the name of a day or a month, is variable."""
    text = _TOKEN.sub(
        lambda token: MASK if _VARIABLE.search(token[0]) else token[0], _plain(message)
    )
    return _LIST.sub(MASK, text)


def numbers_in(message: str) -> list[float]:
    """One for each variable part: NaN, unless it is a number with at most a short unit."""
    parts = [token for token in _TOKEN.findall(_plain(message)) if _VARIABLE.search(token)]
    found = map(_NUMBER.fullmatch, parts[:_MOST_NUMBERS])
    return [float(number[1]) if number else math.nan for number in found]


def template_of(message: str, known: Container[str]) -> str:
    """The masked text; or if that is not `known`, any known one with one more mask."""
    text = masked(message)
    return text if text in known else next((t for t in _wider(text) if t in known), text)


def templates_for(counts: Counter[str], known: Container[str]) -> list[str]:
    """What to learn from some masked texts. A user's name has no digit to give it away."""
    rare = {text: [*_wider(text)] for text, n in counts.items() if n < _COMMON}
    families = Counter(option for options in rare.values() for option in set(options))
    opened = {*counts, *(option for option, n in families.items() if n >= _LEAST_NAMES)}
    slots = {pair for text in opened for pair in _AROUND_A_MASK.findall(text)}

    def is_open(text: str, option: str) -> bool:
        added = {*_AROUND_A_MASK.findall(option)} - {*_AROUND_A_MASK.findall(text)}
        return option in known or option in opened or bool(added & slots)

    def learned(text: str) -> str:
        return next((option for option in rare.get(text, ()) if is_open(text, option)), text)

    return [text for text in dict.fromkeys(map(learned, counts)) if text not in known]


def _wider(template: str) -> Iterator[str]:
    """With each word masked in turn; and then with a mask before each, for a name that is empty."""
    words = [token.span() for token in _TOKEN.finditer(template) if token[0] != "*"]
    if len(words) > _LEAST_WORDS:
        yield from (_LIST.sub(MASK, template[:a] + MASK + template[b:]) for a, b in words)
    if len(words) >= _LEAST_WORDS:
        yield from (_LIST.sub(MASK, f"{template[:a]}{MASK} {template[a:]}") for a, _ in words)


def _plain(message: str) -> str:
    return _SPACES.sub(" ", message[:_LONGEST]).strip(" ")
