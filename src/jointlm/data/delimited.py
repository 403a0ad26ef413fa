"""CSV, TSV and the like."""

import codecs
import csv
import io
import lzma
import re
import zipfile
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jointlm.data.cells import TOP_ROWS, Cells, decimal_mark, find_header, refuse_totals
from jointlm.data.memory import InMemory, place_in_file
from jointlm.data.source import Source
from jointlm.data.streamed import Stamp, Streamed
from jointlm.errors import DataError

SMALL_BYTES = 16 << 20  # of text; a longer file is streamed
BLOCK_CHARACTERS = 1 << 20  # parsed at a time
_SEVERAL_CELLS = re.compile(r"[^\s;,|] *[\t;,|][\s;,|]*[^\s;,|]")
_CELL_LINES = 10_000  # a quoted cell with more has lost its closing quote
_COUNTED_ROWS = 1_000_000  # further down, finding a row's line would take longer than the fit


@dataclass(frozen=True)
class Dialect:
    """As the user gave it."""

    sep: str | None
    decimal: str | None
    encoding: str | None
    skip: int
    missing: tuple[str, ...]


@dataclass(frozen=True)
class TextFile:
    content: Path | bytes = field(repr=False)
    name: str
    encoding: str
    skip: int
    sep: str = ","

    def _open(self) -> Any:
        if isinstance(self.content, bytes):
            return pa.BufferReader(self.content)
        suffix = self.content.suffix.lower()
        if suffix == ".xz":
            return lzma.open(self.content)
        if suffix == ".zip":
            with zipfile.ZipFile(self.content) as archive:
                members = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
                if len(members) != 1:
                    raise DataError(f"{self.name} holds {len(members)} files. Unpack it and name one.")
                return archive.open(members[0])
        return pa.input_stream(self.content, {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}.get(suffix))

    @contextmanager
    def opened(self) -> Iterator[Any]:
        try:
            with self._open() as stream:
                yield stream
        except UnicodeError as error:
            raise DataError(
                f"{self.name} is not text in the encoding {self.encoding}. Give its encoding: "
                "Excel on Windows writes 'cp1252' for CSV, and 'utf-16' for Unicode text."
            ) from error
        except (OSError, EOFError, pa.ArrowException, lzma.LZMAError, zipfile.BadZipFile) as error:
            raise DataError(f"cannot read {self.name}: {error}") from error

    @contextmanager
    def text(self, skip: int) -> Iterator[TextIO]:
        with self.opened() as stream:
            text = io.TextIOWrapper(stream, "utf-8-sig" if self.encoding == "utf-8" else self.encoding, newline="")
            deque(islice(text, skip), maxlen=0)
            yield text

    def records(self, strict: bool = False) -> Generator[tuple[int, list[str]], None, None]:
        """Each row that is not empty, with the line that it ends on. Slow: for the header, and for messages."""
        with self.text(self.skip) as lines:
            reader, line = csv.reader(lines, delimiter=self.sep, skipinitialspace=self.sep != " ", strict=strict), 0
            try:
                for cells in reader:
                    line = self.skip + reader.line_num
                    if any(map(str.strip, cells)):
                        yield line, cells
            except csv.Error as error:
                raise DataError(f"a quote on line {line + 1:,} of {self.name} is not closed.") from error

    def top(self) -> list[tuple[int, list[str]]]:
        records = self.records()
        top = list(islice(records, 1))
        with suppress(DataError):  # `csv` has a limit on the length of a cell, which Arrow does not
            top += islice(records, TOP_ROWS)
        return top


class Rows:
    """The rows below a text file's header, as Arrow tables of text in which empty cells are null.

    Blocks are cut here and parsed one at a time. Arrow's own streaming reader reads ahead on a thread that cannot be
    stopped, and aborts the process if Python exits meanwhile.
    """

    def __init__(self, file: TextFile) -> None:
        self.file = file
        top = file.top()
        at, self.names = find_header([cells for _, cells in top], file.name)
        self.header_line = top[at][0]
        self.decimal = "." if file.sep == "," else decimal_mark(chain(*(cells for _, cells in top[at + 1 :])))
        self._keys = [str(position) for position in range(len(self.names))]

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        return islice(replace(self.file, skip=self.header_line).records(), _COUNTED_ROWS)

    def where(self, position: int) -> str:
        for line, _ in islice(self._records(), position, None) if position < _COUNTED_ROWS else ():
            return f"line {line} of {self.file.name}"
        return place_in_file(position, self.file.name)

    def tables(self, positions: Sequence[int]) -> Generator[Any, None, None]:
        wanted = [self._keys[position] for position in positions]
        witnesses = list(dict.fromkeys(["0", *wanted]))  # the first column, often an id, shows that a row is not empty
        yield _all_text(wanted).empty_table()
        last: deque[str] = deque(maxlen=2)  # the very last block may be only a row
        with self.file.text(self.header_line) as text:
            while block := text.read(BLOCK_CHARACTERS) + text.readline():
                if (table := self._parse(block, witnesses)) is None:
                    block += "".join(_rest_of_cell(text))
                    table = self._parse(block, witnesses)
                if table is None or _swallows_rows(block, len(table), self.file.sep):
                    deque(self.file.records(strict=True), maxlen=0)  # its error gives the line
                    raise DataError(f"{self.file.name} has a quoted cell that does not end. Mend its quotes.")
                if len(_without_blanks(table)) < len(table):  # only all its cells tell that a row is like `,,,`
                    table = _without_blanks(self._parse(block, self._keys))
                last.append(block)
                yield table.select(wanted)
        refuse_totals(_without_blanks(self._parse("".join(last), self._keys)).columns, self.file.name)

    def _parse(self, block: str, keys: list[str]) -> Any:
        """None if the block ends inside quotes. A last row of the wrong length, added here, then goes unnoticed."""
        sep, ragged = self.file.sep, []
        last_row = "end" + sep * len(self._keys)

        def on_ragged(row: Any) -> str:
            if row.text.strip(sep + " \t\r\n\x1a"):
                ragged.append(row)
            return "skip"

        content = pa.BufferOutputStream()  # a copy, so that Arrow's threads hold nothing of Python's
        content.write(f"{block}\n{last_row}\n".encode())
        table = pa.csv.read_csv(
            pa.BufferReader(buffer := content.getvalue()),
            pa.csv.ReadOptions(use_threads=False, block_size=buffer.size, column_names=self._keys),
            pa.csv.ParseOptions(delimiter=sep, newlines_in_values=True, invalid_row_handler=on_ragged),
            pa.csv.ConvertOptions(
                column_types=_all_text(keys), include_columns=keys, null_values=[""], strings_can_be_null=True
            ),
        )
        if not ragged or ragged.pop().text != last_row:
            return None
        if ragged:
            raise self._ragged_error(ragged[0])
        return table

    def _ragged_error(self, row: Any) -> DataError:
        line = next((f"line {line}" for line, cells in self._records() if len(cells) != len(self.names)), "a line")
        return DataError(
            f"{line} of {self.file.name} has {row.actual_columns} cells, but the header on line {self.header_line} "
            f"has {row.expected_columns}: {row.text[:60]!r}. "
            f"Mend the line, and quote cells that hold {self.file.sep!r}. "
            "If a title stands above the header, give its number of lines as skip; for another separator, give sep."
        )


def _swallows_rows(block: str, rows: int, sep: str) -> bool:
    """Arrow lets a quote that was never closed run on to the next one, many rows below."""
    if '"' not in block or block.count("\n") <= rows or sum(1 for line in block.split("\n") if line.strip()) <= rows:
        return False
    try:
        deque(csv.reader(io.StringIO(block, newline=""), delimiter=sep, skipinitialspace=True, strict=True), maxlen=0)
    except csv.Error:
        return True
    return False


def _rest_of_cell(text: TextIO) -> Iterator[str]:
    for line in islice(text, _CELL_LINES):
        yield line
        if line.count('"') % 2:
            return


def _all_text(keys: list[str]) -> Any:
    return pa.schema(dict.fromkeys(keys, pa.string()))


def _without_blanks(table: Any) -> Any:
    """Narrow the suspects column by column: the first usually clears them all."""
    blank = pa.scalar(True)
    for values in table.columns:
        blank = pc.and_(blank, pc.utf8_is_space(values).fill_null(True))
        if not pc.any(blank).as_py():
            return table
    return table.filter(pc.invert(blank))


class SmallText(InMemory):
    def __init__(self, rows: Rows, cells: Cells) -> None:
        super().__init__(rows.names)
        self.rows, self._reader, self.cells = rows, cells, cells
        self._table = pa.concat_tables(rows.tables(range(len(rows.names))))
        self.size = len(self._table)

    def _arrays(self, positions: Sequence[int]) -> Sequence[Any]:
        return [self._table[position] for position in positions]

    def where(self, position: int) -> str:
        return self.rows.where(position)

    def frame(self) -> pd.DataFrame:
        return self.cells.frame(self.rows.names, self._table.columns)


class LargeText(Streamed):
    _slow = True

    def __init__(self, rows: Rows, cells: Cells, stamp: Stamp) -> None:
        super().__init__(rows.names, rows.file.name, stamp)
        self.rows, self._reader, self.cells = rows, cells, cells

    def _tables(self, positions: Sequence[int]) -> Generator[Any, None, None]:
        return self.rows.tables(positions)

    def _frame(self, table: Any) -> pd.DataFrame:
        return self.cells.frame(self.rows.names, table.columns)

    def where(self, position: int) -> str:
        return self.rows.where(position)


def open_text(path: Path, name: str, dialect: Dialect) -> Source:
    file, stamp = (
        TextFile(path, name, codecs.lookup(dialect.encoding or "utf-8").name, dialect.skip),
        Stamp([path], name),
    )
    with stamp.unchanged(), file.opened() as stream:
        head = stream.read(SMALL_BYTES + 1)
    large = len(head) > SMALL_BYTES
    rows = Rows(_with_separator(file if large else replace(file, content=head), dialect.sep))
    doubts_points = rows.file.sep == ";" and not dialect.decimal
    cells = Cells(dialect.missing, dialect.decimal or rows.decimal, doubts_points)
    return LargeText(rows, cells, stamp) if large else SmallText(rows, cells)


def _with_separator(file: TextFile, sep: str | None) -> TextFile:
    """Judge by the header: below it, decimal commas look like separators. A comma in a title does not recur."""
    with file.text(file.skip) as lines:
        top = [line[:4096] for line in islice(filter(str.strip, lines), 20)] or [""]
    if declared := re.fullmatch(r"sep=([\t;,|])\s*", top[0]):  # a line for Excel
        return replace(file, sep=sep or declared[1], skip=file.skip + 1)
    found = map(_separator, filter(_SEVERAL_CELLS.search, top))
    recurring = (mark for mark in found if 2 * sum(mark in line for line in top) >= len(top))
    return replace(file, sep=sep or next(recurring, None) or _separator(top[0]))


def _separator(line: str) -> str:
    sniffer = csv.Sniffer()
    sniffer.preferred = ["\t", ";", ",", "|"]
    try:
        return sniffer.sniff(line, "\t;,|").delimiter
    except csv.Error:  # a single column
        return ","
