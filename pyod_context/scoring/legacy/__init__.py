"""Models that earlier releases fitted. They score as they always did, and nothing fits them now.

`partial_fit` keeps their statistics up to date until it next trains a model of today's kind.
"""

from pyod_context.scoring.legacy import history, rarity, relative, views

__all__ = ["history", "rarity", "relative", "views"]
