"""R's escapes, which are the same in strings and in backticks."""

import re

from jointlm.errors import Span, SpecError

_CONTROLS = dict(zip("abfnrtv", "\a\b\f\n\r\t\v", strict=True))
_LETTERS = {control: letter for letter, control in _CONTROLS.items()}
_ESCAPE = re.compile(r"\\(?:(x\w{1,2}|u\w{1,4}|U\w{1,8}|[uU]\{\w{1,8}\})|(.))".replace(r"\w", "[0-9a-fA-F]"), re.DOTALL)


def quote(value: str, mark: str) -> str:
    """`value` between two marks, on one line, with nothing invisible in it."""

    def escaped(character: str) -> str:
        if character in (mark, "\\") or character in _LETTERS:
            return "\\" + _LETTERS.get(character, character)
        if character.isprintable():
            return character
        return f"\\u{ord(character):04x}" if ord(character) <= 0xFFFF else f"\\U{ord(character):08x}"

    return mark + "".join(map(escaped, value)) + mark


def unquote(quoted: str, span: Span) -> str:
    """What stands between the marks."""

    def character(escape: re.Match[str]) -> str:
        code, letter = escape.groups()
        if code and (point := int(code[1:].strip("{}"), 16)) <= 0x10FFFF:
            return chr(point)
        if letter and (letter in _CONTROLS or letter in "\\\"'` \n"):
            return _CONTROLS.get(letter, letter)
        raise SpecError(f"{escape[0]} is not an escape. Write a backslash itself as \\\\.", span)

    return _ESCAPE.sub(character, quoted[1:-1])
