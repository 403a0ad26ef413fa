"""Text to trees: cut it into the tokens of each statement, and give those to the parser."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from lark import UnexpectedToken

from jointlm.errors import Span, SpecError
from jointlm.language.grammar import Word, name, parser, scanner, word
from jointlm.language.mistakes import unexpected
from jointlm.language.nodes import Call, Expr, Name, children

MAX_CHARACTERS = 2_000_000
MAX_TOKENS = 50_000  # in one statement
MAX_DEPTH = 100  # of a tree, so that code which walks one may recurse; a call counts twice, as it has two nodes

_CONTINUES = {"COMMA", "EQUALS", "DEFINE", "TILDE", "OR", "AND", "NOT", "COMPARE", "FOREIGN"}
_CONTINUES |= {"SIGN", "STAR", "SLASH", "PERCENT", "COLON", "POWER"}
_TOO_DEEP = (
    f"this is nested too deeply: the limit is {MAX_DEPTH} brackets or operators in a chain (+ and - aside), "
    f"or {MAX_DEPTH // 2} calls. Compute a part of it as a column of the data."
)


@dataclass(frozen=True, slots=True)
class Tree:
    """A statement before it is classified: `head: body`, `head := body` or only a body."""

    head: Name | None
    defines: bool
    body: Expr


def source_of(text: str) -> str:
    """`text` without a byte order mark and with plain line ends. Spans point into this."""
    if not isinstance(text, str):
        raise SpecError(f"expected text, not {type(text).__name__}.")
    if len(text) > MAX_CHARACTERS:
        raise SpecError(f"the text has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}.")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def scan(source: str, start: int = 0) -> Iterator[Word]:
    """Every token but the spaces."""
    for found in scanner().finditer(source, start):
        if found.lastgroup != "SPACE":
            yield word(found.lastgroup or "", Span(source, *found.span()))


def cut(source: str, start: int = 0) -> Iterator[list[Word]]:
    """The tokens of each statement, without comments. Only a text past the limits is an error here."""
    words: list[Word] = []
    depth, ended = 0, False
    for token in scan(source, start):
        kind = token.type
        if kind == "NEWLINE":
            ended = bool(words) and depth <= 0 and words[-1].type not in _CONTINUES
        elif kind != "COMMENT":
            if words and (kind == "SEMICOLON" or (ended and token.value != "+")):
                yield words
                words, depth = [], 0
            ended = False
            if kind != "SEMICOLON":
                words.append(token)
                depth += (kind == "OPEN") - (kind == "CLOSE")
            if depth > MAX_DEPTH:
                raise SpecError(_TOO_DEEP, token.span)
            if len(words) > MAX_TOKENS:
                cause = f"this statement is too long: the limit is {MAX_TOKENS:,} names, numbers and operators."
                raise SpecError(cause, words[0].span)
    if words:
        yield words


def unclosed(words: list[Word]) -> Word | None:
    """The first bracket that is left open."""
    stack: list[Word] = []
    for token in words:
        if token.type == "OPEN":
            stack.append(token)
        elif token.type == "CLOSE" and stack:
            stack.pop()
    return stack[0] if stack else None


def read_statement(words: list[Word]) -> Tree:
    mark = words[1].type if len(words) > 1 and words[0].type == "NAME" else None
    if mark == "COLON":
        words = [words[0], word("LABEL", words[1].span), *words[2:]]
    body = _parse(words, "statement")
    _check_depth([body], words)
    return Tree(name(words[0]) if mark in ("COLON", "DEFINE") else None, mark == "DEFINE", body)


def read_expressions(words: list[Word]) -> tuple[Expr, ...]:
    expressions: tuple[Expr, ...] = _parse(words, "expressions")
    _check_depth(expressions, words)
    return expressions


def _parse(words: list[Word], start: str) -> Any:
    feed = parser().parse_interactive("", start).feed_token
    source, _, end = words[-1].span
    tokens = [*words, word("$END", Span(source, end, end))]
    for place, token in enumerate(tokens):
        try:
            result = feed(token)
        except UnexpectedToken:
            raise unexpected(tokens, place, unclosed(words)) from None
    return result


def _check_depth(roots: list[Expr] | tuple[Expr, ...], words: list[Word]) -> None:
    if len(words) <= MAX_DEPTH:  # each level takes a token
        return
    stack = [(root, 0) for root in roots]
    while stack:
        node, depth = stack.pop()
        if depth > MAX_DEPTH:
            raise SpecError(_TOO_DEEP, node.span)
        stack += [(child, depth + 1 + isinstance(node, Call)) for child in children(node)]
