"""A file as a Dask frame, whose parts the workers read for themselves.

They read as one machine does. Dask's own readers would pad short rows, guess types, and make a factor of `year=2020`.
"""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from jointlm.data.cluster import DaskFrame
from jointlm.data.columns import Reader
from jointlm.data.delimited import LargeText, Rows, SmallText
from jointlm.data.files import format_of
from jointlm.data.memory import Header
from jointlm.data.source import Source
from jointlm.errors import DataError
from jointlm.extras import require

PART_BYTES = 32 << 20

_Tables = Callable[[Sequence[int]], Generator[Any, None, None]]  # of the columns at these positions


def spread(name: str, local: Source) -> Source:
    """`local` is the file as opened here, which has found its header and dialect."""
    path = Path(name).expanduser().absolute()
    if isinstance(local, SmallText | LargeText) and path.is_file():
        rows = copy(local.rows)
        rows.file = replace(rows.file, content=path)
        # Only in a plain file can a line be found without reading from the top.
        plain = path.suffix.lower() in (".csv", ".tsv", ".txt") and "\n".encode(rows.file.encoding) == b"\n"
        stretches = [partial(_lines, rows, path, at, PART_BYTES) for at in range(0, path.stat().st_size, PART_BYTES)]
        return _Spread(rows.names, local.cells, rows.tables, stretches if plain else [rows.tables])
    if format_of(name) == "Parquet":
        from jointlm.data.parquet import Parquet

        files = Parquet(path, name)
        parts = [part.tables for part in files.parts]
        return _Spread(files.parts[0].schema.names, files.reader, parts[0], parts)
    raise DataError(f"a cluster reads CSV, TSV and Parquet files, and {name} is none. Leave out --scheduler.")


class _Spread(DaskFrame):
    """The frame's columns are named by position, since those of a file need not be distinct."""

    def __init__(self, names: Sequence[str], reader: Reader, top: _Tables, parts: Sequence[_Tables]) -> None:
        empty = pd.DataFrame(columns=[str(at) for at in range(len(names))], dtype=pd.ArrowDtype(pa.string()))
        from_map = require("dask.dataframe", "dask").from_map
        super().__init__(from_map(_partition, parts, width=len(names), meta=empty, enforce_metadata=False))
        self._header, self._reader, self._top = Header(names), reader, top
        self.names = self._header.names

    def _first_rows(self, names: list[str]) -> list[Any]:
        with closing(self._top(list(map(self._header.position, names)))) as tables:
            return list(pa.concat_tables(islice(tables, 2)).columns)  # the first may have only the types


def _partition(tables: _Tables, width: int, columns: Sequence[str] | None = None) -> pd.DataFrame:
    """Dask passes the `columns` that a pass needs."""
    positions = range(width) if columns is None else list(map(int, columns))
    table = pa.concat_tables(tables(positions or [0]))
    arrays = {str(at): pd.arrays.ArrowExtensionArray(table[i]) for i, at in enumerate(positions)}
    return pd.DataFrame(arrays, pd.RangeIndex(len(table)), copy=False)


def _lines(rows: Rows, path: Path, start: int, size: int, positions: Sequence[int]) -> Generator[Any, None, None]:
    """Those that begin in these bytes."""
    with path.open("rb") as file:
        block = require("fsspec.utils", "dask").read_block(file, start, size, delimiter=b"\n")
    rows = copy(rows)
    rows.file = replace(rows.file, content=block)
    if start:
        rows.file, rows.header_line = replace(rows.file, skip=0, name=f"{rows.file.name} past byte {start:,}"), 0
    return rows.tables(positions)
