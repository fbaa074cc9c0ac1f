"""All the files of one argument, as one table that can be read more than once."""

import shutil
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeAlias

import pyarrow as pa
from tqdm import tqdm

from pyod_context.cli.inputs.cells import match_case
from pyod_context.cli.inputs.delimited import Csv
from pyod_context.cli.inputs.files import File, compression_of, format_of
from pyod_context.cli.inputs.json_lines import JsonLines
from pyod_context.cli.inputs.parquet import Parquet
from pyod_context.table.errors import CellError
from pyod_context.table.frames import as_frame, refuse_repeated
from pyod_context.table.scanning import in_blocks
from pyod_context.table.values import as_text

STANDARD = Path("-")
"""Standard input, or standard output."""

Part: TypeAlias = Csv | JsonLines | Parquet

_READERS: dict[str, type[Part]] = {
    "csv": Csv,
    "jsonl": JsonLines,
    "parquet": Parquet,
}
_BATCH_ROWS, _BATCH_BYTES = 2**16, 2**24
"""Little memory, yet enough that a call to score costs nothing."""


@dataclass(frozen=True)
class Data:
    parts: tuple[Part, ...]
    quiet: bool

    def __str__(self) -> str:
        first, *others = (part.file for part in self.parts)
        return f"{first} and {len(others)} more" if others else str(first)

    @property
    def paths(self) -> list[Path]:
        return [part.file.path for part in self.parts]

    @cached_property
    def names(self) -> list[str]:
        """Those of the first file, in its order. Only JSON's files may differ in their fields."""
        names = [*self.parts[0].names]
        refuse_repeated(names)
        for part in self.parts[1:]:
            own = [match_case(name, names, part.names) for name in part.names]
            if (odd := {*own} ^ {*names}) and not self.is_sparse:
                raise ValueError(
                    f"Only one of {self.parts[0].file} and {part.file} has a column {min(odd)!r}. "
                    "Files that are read together must have the same."
                )
            names += [name for name in own if name not in names]
        if not names:
            raise ValueError(f"{self} is empty.")
        return names

    @property
    def is_sparse(self) -> bool:
        """Whether a row simply leaves out what it lacks."""
        return isinstance(self.parts[0], JsonLines)

    def batches(self) -> Iterator[pa.Table]:
        """One or more, with a progress bar."""
        style = {"unit": " rows", "unit_scale": True, "disable": self.quiet or None}
        with tqdm(desc=Path(str(self)).name, **style) as bar:
            for table in in_blocks(self._tables(), _batch_rows):
                yield table
                bar.update(len(table))

    def whole(self) -> pa.Table:
        return pa.concat_tables(self.batches())

    def without(self, digests: Sequence[str]) -> Self:
        return replace(self, parts=tuple(p for p in self.parts if p.file.digest() not in digests))

    def place_of(self, error: CellError) -> str | None:
        """Where the first such cell is. That takes another reading, which only a failure needs."""
        for part in self.parts:
            name, first = match_case(str(error.column), part.names), 0
            for table in part.tables() if name in part.names else ():
                texts = [*map(as_text, as_frame(table.select([name]))[name].tolist())]
                if as_text(error.value) in texts:
                    return part.place(first + texts.index(as_text(error.value)))
                first += len(table)
        return None

    def _tables(self) -> Iterator[pa.Table]:
        schema = pa.schema((name, pa.null()) for name in self.names)
        for part in self.parts:
            with _alike(part):
                own = pa.schema(self._by_name(part, map(self._shared, part.types)))
                schema = pa.unify_schemas([schema, own], promote_options="permissive")
        for part in self.parts:
            for table in part.tables():
                cells, empty = self._by_name(part, table.columns), pa.repeat("", len(table))
                with _alike(part):
                    table = pa.table({n: cells.get(n, empty) for n in self.names}).cast(schema)
                yield table

    def _shared(self, kind: pa.DataType) -> pa.DataType:
        """One file may have as a dictionary what another has as plain values."""
        is_mixed = pa.types.is_dictionary(kind) and any(kind not in p.types for p in self.parts)
        return kind.value_type if is_mixed else kind

    def _by_name(self, part: Part, columns: Iterable[Any]) -> dict[str, Any]:
        own = part.names
        if own != self.names:
            own = [match_case(name, self.names, own) for name in own]
        return dict(zip(own, columns, strict=True))


@contextmanager
def opened(paths: Sequence[Path], options: Namespace) -> Iterator[Data]:
    """A pipe can be read only once, so it is copied to disk."""
    with tempfile.TemporaryDirectory() as folder:
        files = [_file(path, options, Path(folder, str(n))) for n, path in enumerate(paths)]
        if len(formats := {format_of(file.ending) for file in files}) > 1:
            raise ValueError(f"These files are {' and '.join(sorted(formats))}. Give one format.")
        if len({file.path.resolve() for file in files}) < len(files):
            raise ValueError("A file is named twice, so its rows would count twice.")
        reader = _READERS[formats.pop()]
        yield Data(tuple(reader(file, options) for file in files), options.quiet)


@contextmanager
def _alike(part: Part) -> Iterator[None]:
    try:
        yield
    except pa.ArrowException as error:
        raise ValueError(
            f"{part.file} is unlike the other files, so give it alone. {error}"
        ) from None


def _batch_rows(some: pa.Table) -> int:
    return min(_BATCH_ROWS, _BATCH_BYTES * (len(some) + 1) // (some.nbytes + 1) + 1)


def _file(path: Path, options: Namespace, spare: Path) -> File:
    label = "standard input" if path == STANDARD else str(path)
    ending = options.format or ("parquet" if path.is_dir() else path.name)
    if compression_of(path.name) and not compression_of(ending):
        ending += path.suffix
    file = File(path, label, ending)
    if path != STANDARD and not path.exists():
        raise FileNotFoundError(f"There is no file {path}.")
    if path != STANDARD and (path.is_file() or path.is_dir()):
        return file
    source = nullcontext(sys.stdin.buffer) if path == STANDARD else path.open("rb")
    with source as pipe, spare.open("wb") as copy:
        shutil.copyfileobj(pipe, copy)
    return replace(file, path=spare)
