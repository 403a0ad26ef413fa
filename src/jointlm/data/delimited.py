"""CSV, TSV and the like."""

import codecs
import csv
import io
import lzma
import zipfile
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jointlm.data.cells import Cells, column_names, warn_of_totals
from jointlm.data.memory import InMemory, place_in_file
from jointlm.data.source import Source
from jointlm.data.streamed import Stamp, Streamed
from jointlm.errors import DataError

SMALL_BYTES = 16 << 20  # of text; a longer file is streamed
BLOCK_BYTES = 1 << 20  # parsed at a time, and so the longest row
_COUNTED_ROWS = 1_000_000  # further down, finding a row's line would take longer than the fit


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
        except (OSError, EOFError, UnicodeError, pa.ArrowException, lzma.LZMAError, zipfile.BadZipFile) as error:
            if isinstance(error, UnicodeError) or "UTF8" in str(error):
                raise self.encoding_error() from error
            raise DataError(f"cannot read {self.name}: {error}") from error

    def encoding_error(self) -> DataError:
        return DataError(
            f"{self.name} is not text in the encoding {self.encoding}. Give its encoding: "
            "Excel on Windows writes 'cp1252' for CSV, and 'utf-16' for Unicode text."
        )

    def lines(self) -> Generator[str, None, None]:
        encoding = "utf-8-sig" if self.encoding == "utf-8" else self.encoding
        with self.opened() as stream:
            yield from islice(io.TextIOWrapper(stream, encoding, newline=""), self.skip, None)

    def records(self, strict: bool = False) -> Generator[tuple[int, list[str]], None, None]:
        """Each row that is not empty, with the line that it ends on. Slow: for the header, and for messages."""
        with closing(self.lines()) as lines:
            reader, line = csv.reader(lines, delimiter=self.sep, skipinitialspace=self.sep != " ", strict=strict), 0
            try:
                for cells in reader:
                    line = self.skip + reader.line_num
                    if any(map(str.strip, cells)):
                        yield line, cells
            except csv.Error as error:
                raise DataError(f"a quote on line {line + 1:,} of {self.name} is not closed.") from error

    def where(self, position: int) -> str:
        if position < _COUNTED_ROWS:
            for line, _ in islice(self.records(), position + 1, position + 2):
                return f"line {line} of {self.name}"
        return place_in_file(position, self.name)


class Rows:
    """The rows below a text file's header, as Arrow tables of text in which empty cells are null."""

    def __init__(self, file: TextFile) -> None:
        self.file = file
        self.header_line, header = next(file.records(), (0, []))
        self.names = column_names(header, file.name)
        self._has_blanks = self._quotes_checked = False

    def tables(self, positions: Sequence[int]) -> Generator[Any, None, None]:
        """Rows such as `,,,` are left out. From the first that may be one, all columns are read to tell."""
        wanted, everything, done = [str(position) for position in positions], range(len(self.names)), 0
        if not self._has_blanks:
            with closing(self._blocks(sorted({0, *positions, everything[-1]}))) as blocks:
                for block in blocks:
                    if len(_without_blanks(block)) < len(block):
                        self._has_blanks = True
                        break
                    done += 1
                    yield block.select(wanted)
                else:
                    return
        with closing(self._blocks(everything)) as blocks:
            for block in islice(blocks, done, None):
                yield _without_blanks(block).select(wanted)

    def _blocks(self, positions: Sequence[int]) -> Generator[Any, None, None]:
        keys, ragged = [str(position) for position in range(len(self.names))], []
        schema = pa.schema([(keys[position], pa.string()) for position in positions])

        def on_ragged(row: Any) -> str:
            if row.text.strip(self.file.sep + " \t\r\n\x1a"):
                ragged.append(row)
                return "error"
            return "skip"

        options = (
            pa.csv.ReadOptions(
                use_threads=False,
                block_size=BLOCK_BYTES,
                skip_rows=self.header_line,
                column_names=keys,
                encoding=self.file.encoding,
            ),
            pa.csv.ParseOptions(delimiter=self.file.sep, newlines_in_values=True, invalid_row_handler=on_ragged),
            pa.csv.ConvertOptions(
                column_types=schema, include_columns=schema.names, null_values=[""], strings_can_be_null=True
            ),
        )
        yield schema.empty_table()
        if not any(islice(self.file.records(), 1, 2)):
            return
        try:
            with self.file.opened() as stream, pa.csv.open_csv(stream, *options) as reader:
                for batch in reader:
                    # An open quote in the last column swallows the rest of the file, and Arrow does not mind.
                    if len(batch) and "\n" in (batch[-1][-1].as_py() or ""):
                        self.check_quotes()
                    yield pa.table(batch)
        except DataError as error:
            if ragged:
                raise self._ragged_error(ragged[0]) from error
            raise

    def check_quotes(self) -> None:
        if not self._quotes_checked:
            self._quotes_checked = all(self.file.records(strict=True))

    def _ragged_error(self, row: Any) -> DataError:
        records = islice(self.file.records(), _COUNTED_ROWS)
        line = next((f"line {line}" for line, cells in records if len(cells) != len(self.names)), "a line")
        return DataError(
            f"{line} of {self.file.name} has {row.actual_columns} cells, but the header on line {self.header_line} "
            f"has {row.expected_columns}: {row.text[:60]!r}. "
            f"Mend the line, and quote cells that hold {self.file.sep!r}. "
            "If a title stands above the header, give its number of lines as skip; for another separator, give sep."
        )


def _without_blanks(table: Any) -> Any:
    """Narrow the suspects column by column: the first usually clears them all."""
    blank = pa.scalar(True)
    for values in table.columns:
        blank = pc.and_(blank, pc.utf8_is_space(values).fill_null(True))
        if not pc.any(blank).as_py():
            return table
    return table.filter(pc.invert(blank))


class SmallText(InMemory):
    def __init__(self, rows: Rows, cells: Cells, line_count: int) -> None:
        super().__init__(rows.names)
        self._rows, self._reader, self._cells = rows, cells, cells
        self._table = pa.concat_tables(rows.tables(range(len(rows.names))))
        self.size = len(self._table)
        if self.size + rows.header_line < line_count and any(map(_spans_lines, self._table.columns)):
            rows.check_quotes()
        warn_of_totals(self._table[0], self.where)

    def _arrays(self, positions: Sequence[int]) -> Sequence[Any]:
        return [self._table[position] for position in positions]

    def where(self, position: int) -> str:
        return self._rows.file.where(position)

    def frame(self) -> pd.DataFrame:
        return self._cells.frame(self._rows.names, self._table.columns)


def _spans_lines(values: Any) -> bool:
    return bool(pc.any(pc.match_substring(values, "\n")).as_py())


class LargeText(Streamed):
    def __init__(self, rows: Rows, cells: Cells, stamp: Stamp) -> None:
        super().__init__(rows.names, rows.file.name, stamp)
        self._rows, self._reader, self._cells = rows, cells, cells

    def _tables(self, positions: Sequence[int]) -> Generator[Any, None, None]:
        return self._rows.tables(positions)

    def _frame(self, table: Any) -> pd.DataFrame:
        return self._cells.frame(self._rows.names, table.columns)

    def where(self, position: int) -> str:
        return self._rows.file.where(position)


def open_text(path: Path, name: str, cells: Cells, sep: str | None, encoding: str | None, skip: int) -> Source:
    try:
        encoding = codecs.lookup(encoding or "utf-8").name.removesuffix("-sig")
        "".encode(encoding)  # some codecs are not for text
    except LookupError:
        raise DataError(f"there is no encoding {encoding!r}. Common ones are 'utf-8', 'cp1252' and 'utf-16'.") from None
    file, stamp = TextFile(path, name, encoding, skip), Stamp([path], name)
    with stamp.unchanged(), file.opened() as stream:
        head = stream.read(SMALL_BYTES + 1)
    if len(head) > SMALL_BYTES:
        return LargeText(Rows(_with_separator(file, sep)), cells, stamp)
    return SmallText(Rows(_with_separator(replace(file, content=head), sep)), cells, head.count(b"\n"))


def _with_separator(file: TextFile, sep: str | None) -> TextFile:
    """Judge by the header alone: below it, decimal commas look like separators."""
    header = next((line for line in file.lines() if line.strip()), "")
    if "\0" in header:
        raise file.encoding_error()
    sniffer = csv.Sniffer()
    sniffer.preferred = ["\t", ";", ",", "|"]
    try:
        return replace(file, sep=sep or sniffer.sniff(header[:4096], "\t;,|").delimiter)
    except csv.Error:  # a single column
        return file
