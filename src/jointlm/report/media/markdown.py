"""Markdown, with GitHub's tables."""

import re
from collections.abc import Sequence

from jointlm.report.blocks import Block, Code, Facts, Heading, Paragraph, Table
from jointlm.report.media.layout import printable, width

_MARKUP = re.compile(r"[\\`*|&$~#^@]|<(?!\d|\s)|(?<![^\W_])_|_(?![^\W_])|^[-+>]|:(?=//)|(?<=www)\.")
_LISTED = re.compile(r"^(\d+)([.)] )")
# R Markdown reads \[ and \( as mathematics, so the brackets that could make a link become entities instead.
_LINK = re.compile(r"^\[|(?<=\])[({]")


def render(title: str, blocks: Sequence[Block]) -> str:
    return "\n\n".join([*([f"### {escape(title)}"] if title else []), *map(_block, blocks)])


def escape(text: str) -> str:
    text = _LISTED.sub(r"\1\\\2", _MARKUP.sub(r"\\\g<0>", printable(text)))
    return _LINK.sub(lambda match: f"&#{ord(match[0])};", text)


def _block(block: Block) -> str:
    match block:
        case Heading(text):
            return f"#### {escape(text)}"
        case Paragraph(text, tone):
            return "> **Warning:** " * (tone == "warning") + escape(text)
        case Code(lines):
            body = "\n".join(map(printable, lines))
            fence = "`" * (1 + max(2, *map(len, re.findall("`*", body))))
            return f"{fence}\n{body}\n{fence}"
        case Facts(pairs):
            return "\n".join(f"- **{escape(name)}:** {escape(value)}" for name, value in pairs)
        case Table():
            return _table(block)


def _table(table: Table) -> str:
    def cells(row: Sequence[str]) -> list[str]:
        return [escape(cell).removeprefix("\\") if cell.startswith("-") else escape(cell) for cell in row]

    rows = [cells(table.head)]
    for group in table.groups:
        rows += [[f"**{escape(group.title.strip())}**", *[""] * (len(table.head) - 1)]] if group.title else []
        rows += map(cells, group.rows)
    sizes = [max(3, *map(width, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * (size - 1) + "-:"[a == "r"] for size, a in zip(sizes, table.align, strict=True)])

    def justify(cell: str, size: int, align: str) -> str:
        return (cell.ljust if align == "l" else cell.rjust)(size + len(cell) - width(cell))

    return "\n".join(f"| {' | '.join(map(justify, row, sizes, table.align))} |" for row in rows)
