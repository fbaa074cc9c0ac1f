"""What all updates of one fit share, so that a stream can go from one to the next."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from pyod_context.scoring.history.tracks import identify
from pyod_context.state.codec import stored
from pyod_context.table.columns import UNSEEN
from pyod_context.table.frames import Name
from pyod_context.table.schema import Encoded, Schema


@stored("lineage")
@dataclass(frozen=True)
class Lineage:
    """A value that an update learns gets a code, but keeps the id that it had while it was unseen.

    Attributes
    ----------
    digest
        Names the fit. It is empty in a file of an earlier release.
    sizes
        How many codes each category had at the fit.
    aliases
        For each followed category, the ids of its later codes.
    """

    digest: str = ""
    sizes: dict[Name, int] = field(default_factory=dict)
    aliases: dict[Name, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, digest: str, schema: Schema) -> Self:
        return cls(digest, {column.name: column.size for column in schema.categories})

    def following(self, schema: Schema, names: list[Name]) -> Self:
        """With the aliases of a schema that has learned more values."""
        aliases = dict(self.aliases)
        for column in (column for column in schema.categories if column.name in names):
            known = aliases.get(column.name, np.zeros(0, np.int64))
            if new := column.vocabulary[self.sizes[column.name] + len(known) - 1 :]:
                aliases[column.name] = np.append(known, [identify(None, text) for text in new])
        return replace(self, aliases=aliases)

    def ids(self, name: Name | None, ids: np.ndarray) -> np.ndarray:
        """A column of `Events.ids`, as the fit itself would give them."""
        if name is None or (aliases := self.aliases.get(name)) is None:
            return ids
        places = ids - self.sizes[name]
        return np.where(
            (places >= 0) & (places < len(aliases)), aliases.take(places, mode="clip"), ids
        )

    def as_fitted(self, rows: Encoded) -> Encoded:
        """Rows as the fit itself would encode them."""
        sizes = [*self.sizes.values()] or np.inf
        return rows._replace(codes=np.where(rows.codes < sizes, rows.codes, UNSEEN))
