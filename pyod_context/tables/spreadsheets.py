"""Keep text that we write to a CSV file from running as a formula in a spreadsheet."""

import re

FORMULA = r"\s*[=+\-@]|[\t\r]"
"""Matches the start of text that a spreadsheet would run as a formula."""

SIGNED_NUMBER = r"[-+][\d.,]+([eE][-+]?\d+)?"
"""Matches a signed number, which starts like a formula but is harmless."""


def as_inert_text(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    is_formula = re.match(FORMULA, text) and not re.fullmatch(SIGNED_NUMBER, text)
    return f"'{text}" if is_formula else text
