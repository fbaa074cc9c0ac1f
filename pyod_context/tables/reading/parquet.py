"""A Parquet file, or a folder of them with any partitions as columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.dataset

from pyod_context.tables.frames import without_index
from pyod_context.tables.reading.files import File, Options
from pyod_context.tables.sampling import open_parquet, scan


@dataclass(frozen=True)
class Parquet:
    file: File
    options: Options

    @property
    def names(self) -> list[str]:
        return self._no_rows.column_names

    @property
    def types(self) -> list[pa.DataType]:
        return self._no_rows.schema.types

    def tables(self) -> Iterator[pa.Table]:
        yield self._no_rows
        for batch in scan(self._dataset):
            yield without_index(pa.table(batch))

    def place(self, row: int) -> str:
        parts = list(self._dataset.get_fragments())
        for part in parts[:-1]:
            if row < part.count_rows():
                break
            row -= part.count_rows()
        else:
            part = parts[-1]
        return f"{part.path if self.file.path.is_dir() else self.file}, row {row + 1}"

    @cached_property
    def _no_rows(self) -> pa.Table:
        return without_index(self._dataset.schema.empty_table())

    @cached_property
    def _dataset(self) -> pyarrow.dataset.Dataset:
        return open_parquet(self.file.path, self.file.label)
