"""Cases: the events of one context in one window, ranked for an analyst."""

from pyod_context.scoring.cases.ranking import Cases, find_cases

__all__ = ["Cases", "find_cases"]
