"""The reader for Parquet files, which `data.open_data` picks. Cells keep their Arrow types."""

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
    """Reads one file, or one folder of files with its Hive partitions as columns."""

    file: File
    options: Options

    @property
    def names(self) -> list[str]:
        return self._empty_table.column_names

    @property
    def types(self) -> list[pa.DataType]:
        return self._empty_table.schema.types

    def tables(self) -> Iterator[pa.Table]:
        """Yield an empty table with the columns, and then the rows in batches."""
        yield self._empty_table
        for batch in scan(self._dataset):
            yield without_index(pa.table(batch))

    def locate(self, row: int) -> str:
        """Return the file and row number, for messages, of the row at this index."""
        parts = list(self._dataset.get_fragments())
        for part in parts[:-1]:
            if row < part.count_rows():
                break
            row -= part.count_rows()
        else:
            part = parts[-1]
        return f"{part.path if self.file.path.is_dir() else self.file}, row {row + 1}"

    @cached_property
    def _empty_table(self) -> pa.Table:
        return without_index(self._dataset.schema.empty_table())

    @cached_property
    def _dataset(self) -> pyarrow.dataset.Dataset:
        return open_parquet(self.file.path, self.file.label)
