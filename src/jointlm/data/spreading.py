"""A file as a Dask frame, whose parts the workers read for themselves."""

from collections.abc import Sequence
from contextlib import closing
from copy import copy
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from jointlm.data.cluster import DaskFrame
from jointlm.data.delimited import LargeText, Rows, SmallText
from jointlm.data.memory import Header
from jointlm.data.source import Source
from jointlm.errors import DataError
from jointlm.extras import require

PART_BYTES = 32 << 20


def spread(name: str, local: Source) -> Source:
    """`local` is the file as opened here, which has found its header and dialect."""
    path = Path(name).expanduser().absolute()
    if isinstance(local, SmallText | LargeText) and path.is_file():
        return _Text(path, local)
    if path.is_dir() or path.suffix.lower() in (".parquet", ".parq", ".pq"):
        frame = require("dask.dataframe", "dask").read_parquet(path, parquet_file_extension=None, index=False)
        return DaskFrame(frame)
    raise DataError(f"a cluster reads CSV, TSV and Parquet files, and {name} is none. Leave out --scheduler.")


class _Text(DaskFrame):
    """Its cells are read and typed as on one machine. Dask's own reader would pad short rows, and guess types."""

    def __init__(self, path: Path, local: SmallText | LargeText) -> None:
        rows = copy(local.rows)
        rows.file = replace(rows.file, content=path)
        # Only in a plain file can a line be found without reading from the top.
        plain = path.suffix.lower() in (".csv", ".tsv", ".txt") and "\n".encode(rows.file.encoding) == b"\n"
        starts = range(0, path.stat().st_size, PART_BYTES) if plain else [None]
        empty = pd.DataFrame(columns=[str(at) for at in range(len(rows.names))], dtype=pd.ArrowDtype(pa.string()))
        reader = require("dask.dataframe", "dask").from_map
        frame = reader(_part, list(starts), rows=rows, size=PART_BYTES, meta=empty, enforce_metadata=False)
        super().__init__(frame)
        self._header, self.names, self._reader = Header(rows.names), local.names, local.cells
        self._rows = rows

    def _first_rows(self, names: list[str]) -> list[Any]:
        with closing(self._rows.tables(list(map(self._header.position, names)))) as tables:
            return list(pa.concat_tables(islice(tables, 2)).columns)  # the first has only the types


def _part(start: int | None, rows: Rows, size: int, columns: Sequence[str] | None = None) -> pd.DataFrame:
    """The lines that begin in these bytes. Dask passes the `columns` that a pass needs."""
    if start is not None:
        assert isinstance(rows.file.content, Path)
        with rows.file.content.open("rb") as file:
            block = require("fsspec.utils", "dask").read_block(file, start, size, delimiter=b"\n")
        rows = copy(rows)
        rows.file = replace(rows.file, content=block)
        if start:
            rows.file, rows.header_line = replace(rows.file, skip=0, name=f"{rows.file.name} past byte {start:,}"), 0
    positions = range(len(rows.names)) if columns is None else list(map(int, columns))
    table: Any = pa.concat_tables(rows.tables(positions or [0]))
    return pd.DataFrame(table.to_pandas(types_mapper=pd.ArrowDtype)[[str(at) for at in positions]])
