"""Numbers and arrays as strict JSON, and back with every type and shape checked."""

import base64
import json
import math
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from scipy.sparse import csr_array

from jointlm.core.linalg import Array, Index, Mask
from jointlm.errors import DataError

T = TypeVar("T")
Document = dict[str, Any]

_NOT_FINITE = {None: math.nan, "Inf": math.inf, "-Inf": -math.inf}  # as R's jsonlite reads them
_SURROGATE = re.compile("[\ud800-\udfff]")  # JSON can spell one, and no output can hold it
_MOST_NUMBERS = 250_000_000  # in one array; the core makes none so large


def dumps(document: object) -> str:
    return json.dumps(plain(document), ensure_ascii=False, allow_nan=False, indent=1) + "\n"


def plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else "Inf" if value > 0 else "-Inf"
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    return list(map(plain, value)) if isinstance(value, list | tuple) else value


def packed(array: Array, symmetric: bool = False) -> dict[str, Any]:
    """In half the room of decimals, and less for zeros. A symmetric matrix is its lower triangle and zeros."""
    content = np.ascontiguousarray(np.tril(array) if symmetric else array, "<f8").tobytes()
    return {"shape": array.shape, "packed": base64.b64encode(zlib.compress(content, 1)).decode()}


def sparse(matrix: "csr_array[np.float64]") -> dict[str, Any]:
    cells = matrix.tocoo()
    return {"shape": matrix.shape, "cells": packed(np.array([cells.row, cells.col, cells.data], float))}


class Damaged(DataError):
    """A part of a saved fit is not what the format says."""


@dataclass(frozen=True, slots=True)
class Field:
    """A place in a JSON document. Each method gives its value as one type, or says what is wrong with it."""

    value: Any
    path: str = ""

    def require(self, condition: object, wanted: str) -> None:
        if not condition:
            raise Damaged(f"{self.path or 'its top level'} must be {wanted}")

    def _typed(self, kind: type[T], wanted: str) -> T:
        self.require(type(self.value) is kind, wanted)
        return self.value  # type: ignore[no-any-return]

    def __bool__(self) -> bool:
        return self.value is not None

    def __getitem__(self, key: str) -> "Field":
        self.require(key in self._typed(dict, "an object"), f"an object with {key!r}")
        return Field(self.value[key], f"{self.path}.{key}".lstrip("."))

    def members(self) -> dict[str, "Field"]:
        return {key: self[key] for key in self._typed(dict, "an object")}

    def items(self, count: int | None = None) -> list["Field"]:
        values = self._typed(list, "a list")
        self.require(count in (None, len(values)), f"a list of {count}")
        return [Field(value, f"{self.path}[{at}]") for at, value in enumerate(values)]

    def text(self, choices: Sequence[str] | None = None) -> str:
        self.require(choices is None or self.value in choices, f"one of {', '.join(choices or ())}")
        self.require(not _SURROGATE.search(self._typed(str, "text")), "valid Unicode")
        return str(self.value)

    def texts(self) -> tuple[str, ...]:
        return tuple(item.text() for item in self.items())

    def whole(self, least: int = 0, below: int = 2**63) -> int:
        self.require(least <= self._typed(int, "a whole number") < below, f"from {least} to {below - 1}")
        return int(self.value)

    def number(self) -> float:
        if isinstance(self.value, str | None) and self.value in _NOT_FINITE:
            return _NOT_FINITE[self.value]
        return float(self.whole(-(2**63)) if type(self.value) is int else self._typed(float, "a number"))

    def numbers(self, count: int, finite: bool = True) -> Array:
        values = np.array([item.number() for item in self.items(count)], float)
        self.require(not finite or np.isfinite(values).all(), "finite")
        return values

    def square(self, size: int) -> Array:
        return np.array([row.numbers(size) for row in self.items(size)])

    def indices(self, below: int, count: int | None = None) -> Index:
        return np.array([item.whole(0, below) for item in self.items(count)], np.intp)

    def mask(self, size: int) -> Mask:
        """From the positions that are true."""
        mask = np.zeros(size, bool)
        mask[self.indices(size)] = True
        return mask

    def _shape(self, wanted: Sequence[int | None]) -> tuple[int, ...]:
        shape = tuple(size.whole(0, _MOST_NUMBERS) for size in self["shape"].items(len(wanted)))
        fits = all(size in (None, found) for size, found in zip(wanted, shape, strict=True))
        self.require(fits, f"of shape {tuple(wanted)}".replace("None", "any"))
        return shape

    def array(self, *wanted: int | None, symmetric: bool = False) -> Array:
        """An axis of None may have any length."""
        shape = self._shape(wanted)
        self.require(math.prod(max(size, 1) for size in shape) <= _MOST_NUMBERS, "smaller")
        try:
            content = zlib.decompressobj().decompress(base64.b64decode(self["packed"].text()), 8 * math.prod(shape) + 1)
            array = np.frombuffer(content, "<f8").astype(float).reshape(shape)
        except (ValueError, zlib.error):
            raise Damaged(f"{self.path} must hold as many numbers as its shape says") from None
        self.require(np.isfinite(array).all(), "finite")
        return np.tril(array) + np.tril(array, -1).swapaxes(-1, -2) if symmetric else array

    def sparse(self, rows: int, columns: int | None = None) -> "csr_array[np.float64]":
        shape, cells = self._shape((rows, columns)), self["cells"].array(3, None)
        self.require(((cells[:2] >= 0) & (shape > cells[:2].T).T).all(), "a matrix whose cells lie within its shape")
        return csr_array((cells[2], (cells[0].astype(np.intp), cells[1].astype(np.intp))), (rows, shape[1]))
