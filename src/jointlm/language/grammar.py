"""The Lark parser of jointlm.lark, and the nodes that its rules build as they reduce."""

import math
import re
from functools import cache

from lark import Lark, Token, Transformer

from jointlm.errors import Span, SpecError
from jointlm.language.nodes import (
    CONSTANTS,
    Argument,
    Binary,
    Call,
    Equation,
    Expr,
    Name,
    Node,
    Number,
    Paren,
    Star,
    String,
    Subscript,
    Sum,
    Unary,
)
from jointlm.language.quoting import unquote


class Word(Token):
    """A token that knows its place."""

    __slots__ = ("span",)
    span: Span


def word(kind: str, span: Span) -> Word:
    token: Word = Word(kind, span.source[span.start : span.end])
    token.span = span
    return token


def between(first: Node | Word, last: Node | Word) -> Span | None:
    """From the start of one to the end of the other."""
    return first.span and last.span and Span(first.span.source, first.span.start, last.span.end)


@cache
def parser() -> Lark:
    return Lark.open_from_package(
        "jointlm_grammar",
        "jointlm.lark",
        parser="lalr",
        lexer="basic",
        start=["statement", "expressions"],
        transformer=_Builder(),
    )


@cache
def scanner() -> re.Pattern[str]:
    """Matches any token, in a group named for its kind. Lark's own lexer would drop comments and line ends."""
    terminals = sorted(parser().terminals, key=lambda terminal: -terminal.priority)
    return re.compile("|".join(f"(?P<{terminal.name}>{terminal.pattern.to_regexp()})" for terminal in terminals))


def is_token(kind: str, characters: str) -> bool:
    found = scanner().match(characters)
    return found is not None and found.lastgroup == kind and found.end() == len(characters)


def is_quoted(characters: str) -> bool:
    """Is this one name in backticks?"""
    return characters.startswith("`") and is_token("NAME", characters)


def name(token: Word) -> Name:
    if token[0] == "`":
        return Name(unquote(token.value, token.span), span=token.span)
    return Name(token.value, constant=token.value in CONSTANTS, span=token.span)


def _argument(expr: Expr) -> Argument:
    match expr:
        case Equation((Name(tag) | String(tag), *rest)) if tag:
            value = rest[0] if len(rest) == 1 else Equation(tuple(rest), span=between(rest[0], rest[-1]))
            return Argument(tag, value, span=expr.span)
    return Argument(None, expr, span=expr.span)


class _Builder(Transformer[Word, Expr]):
    def statement(self, parts: tuple[Expr] | tuple[Word, Word, Expr]) -> Expr:
        return parts[-1]

    def expressions(self, parts: list[Expr]) -> tuple[Expr, ...]:
        return tuple(parts)

    def equation(self, sides: list[Expr]) -> Equation:
        return Equation(tuple(sides), span=between(sides[0], sides[-1]))

    def binary(self, parts: tuple[Expr, Word, Expr]) -> Binary:
        left, op, right = parts
        return Binary("^" if op.type == "POWER" else op.value, left, right, span=between(left, right))

    def unary(self, parts: tuple[Word, Expr]) -> Unary:
        op, operand = parts
        return Unary(op.value, operand, span=between(op, operand))

    def add(self, parts: list[Expr | Word]) -> Sum:
        terms = tuple(part for part in parts if not isinstance(part, Word))
        return Sum(terms, ("+", *map(str, parts[1::2])), span=between(terms[0], terms[-1]))

    def paren(self, parts: tuple[Word, Expr, Word]) -> Paren:
        return Paren(parts[1], span=between(parts[0], parts[2]))

    def call(self, parts: tuple[Word, Word, *tuple[Expr, ...], Word]) -> Call:
        function, _, *arguments, close = parts
        return Call(name(function), tuple(map(_argument, arguments)), span=between(function, close))

    def subscript(self, parts: tuple[Expr, Word]) -> Subscript:
        target, token = parts
        key = " ".join(line.strip() for line in token[1:-1].strip().split("\n"))
        if not key:
            raise SpecError("the square brackets are empty. Name a term in them, as in y[age].", token.span)
        return Subscript(target, unquote(key, token.span) if is_quoted(key) else key, span=between(target, token))

    def name(self, parts: tuple[Word]) -> Name:
        return name(parts[0])

    def star(self, parts: tuple[Word]) -> Star:
        return Star(span=parts[0].span)

    def string(self, parts: tuple[Word]) -> String:
        return String(unquote(parts[0].value, parts[0].span), span=parts[0].span)

    def number(self, parts: tuple[Word]) -> Number:
        digits, span = parts[0].lower().removesuffix("l"), parts[0].span
        value = float(int(digits, 16)) if "x" in digits else float(digits)
        if math.isinf(value):
            raise SpecError("this number is too large: the largest is about 1.8e308.", span)
        return Number(value, span=span)
