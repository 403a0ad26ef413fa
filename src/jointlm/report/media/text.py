"""Plain text, within 100 columns."""

import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from jointlm.report.blocks import Block, Code, Facts, Heading, Paragraph, Table
from jointlm.report.media.layout import GAP, fitted, paddings, printable, width

ROOM = 100
_WORD = re.compile(r"[^ :]*[ :]*")  # a line may end after a space, or after the colon of an interaction
_PIECE = re.compile(r"[^_.]{0,5}[_.]|.")  # of a word too long for any line


def render(title: str, blocks: Sequence[Block]) -> str:
    lines = [*_wrap(title, ROOM), "=" * min(width(title), ROOM)] if title else []
    for before, block in zip([None, *blocks], blocks, strict=False):
        lines += [""] * (bool(lines) and not isinstance(before, Heading))
        lines += _lines(block)
    return "\n".join(line.rstrip() for line in lines)


def _lines(block: Block) -> Iterator[str]:
    match block:
        case Heading(text):
            yield from (*_wrap(text, ROOM), "-" * min(width(text), ROOM))
        case Paragraph(text, tone):
            yield from _hanging("Warning: " if tone == "warning" else "", text)
        case Code(lines):
            for line in lines:
                first, *rest = _wrap(line, ROOM - 6)
                yield from ("  " + first, *(" " * 6 + more for more in rest))
        case Facts(pairs):
            margin = max(width(name) for name, _ in pairs) + GAP
            for name, value in pairs:
                yield from _hanging(name.ljust(margin), value)
        case Table():
            for number, (part, sizes) in enumerate(fitted(block, ROOM)):
                yield from [""] * (number > 0)
                yield from _table(part, sizes)


def _table(table: Table, sizes: list[int]) -> Iterator[str]:
    padding = paddings(table)

    def lines(cells: Sequence[list[str]]) -> Iterator[str]:
        for line in zip_longest(*cells, fillvalue=""):
            yield (" " * GAP).join(map(_justify, line, sizes, table.align))

    yield from lines(list(map(_wrap, table.head, sizes)))
    for number, group in enumerate(table.groups):
        yield from [""] * (number > 0)
        yield from _wrap(group.title, ROOM) if group.title else ()
        indent = " " * GAP * bool(group.title)
        for name, *cells in group.rows:
            first = [indent + line for line in _wrap(name, ROOM - len(indent))]
            if len(first) > 1 or width(first[0]) > sizes[0]:  # a long name stands above its row, in one piece
                yield from first
                first = []
            rest = (
                [cell + " " * len(padding[i][cell])] if cell in padding[i] else _wrap(cell, sizes[i])
                for i, cell in enumerate(cells, 1)
            )
            yield from lines([first, *rest]) if first or any(cells) else ()


def _justify(text: str, size: int, align: str) -> str:
    blank = " " * (size - width(text))
    return text + blank if align == "l" else blank + text


def _hanging(label: str, text: str) -> Iterator[str]:
    for number, line in enumerate(_wrap(text, ROOM - len(label))):
        yield (" " * len(label) if number else label) + line


def _wrap(text: str, room: int) -> list[str]:
    """textwrap counts characters, not the cells that they fill, and would change the spaces in a name."""
    if width(text := printable(text)) <= room:
        return [text]
    lines = [""]
    for word in _WORD.findall(text):
        for piece in [word] if width(word.rstrip()) <= room else _PIECE.findall(word):
            if lines[-1] and width(lines[-1] + piece.rstrip()) > room:
                lines.append("")
            lines[-1] += piece
    return [line.rstrip() for line in lines if line.strip()]
