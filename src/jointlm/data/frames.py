"""pandas frames, whose owner may go on changing them."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from jointlm.data.columns import series_array
from jointlm.data.memory import InMemory, cut
from jointlm.data.source import Chunk, Coded, Request, changed_error

COPIED_CELLS = 1_000_000  # a millisecond's work
_COPIES_ON_WRITE = int(pd.__version__.split(".")[0]) >= 3
_STRIDE = 1021  # a prime, which no period in the data is likely to divide


class PandasFrame(InMemory):
    """A large frame shares its numbers with the caller's. pandas copies them before it writes, but it does not see a
    write through `.array` or to a NumPy array that the frame wraps. So each pass checks them against the first."""

    def __init__(self, frame: pd.DataFrame, file: str | None = None) -> None:
        self._labels = frame.columns
        super().__init__(self._labels.tolist())
        self._shared = _COPIES_ON_WRITE and frame.size > COPIED_CELLS
        self._frame, self.size, self._file = frame.copy(deep=not self._shared), len(frame), file
        self._frame.columns = pd.RangeIndex(len(self._labels))  # pandas finds a number much faster than a name
        self._checksums: dict[str, int] = {}

    def _arrays(self, positions: Sequence[int]) -> Sequence[Any]:
        return [series_array(self._frame[position]) for position in positions]

    def _unchanged(self, request: Request) -> Chunk:
        whole = self._whole(request)
        for name, column in whole.columns.items() if self._shared else ():
            if not isinstance(column, Coded) and self._checksums.setdefault(name, now := _checksum(column)) != now:
                raise changed_error(f"column {name!r}")
        return whole

    def chunks(self, request: Request) -> Iterator[Chunk]:
        return cut(self._unchanged(request), request)

    def gather(self, request: Request, purpose: str) -> Chunk:
        """Copies, since the caller may keep them."""
        whole = self._unchanged(request)
        own = {name: x.copy() for name, x in whole.columns.items() if self._shared and not isinstance(x, Coded)}
        return replace(whole, columns={**whole.columns, **own})

    def index(self) -> "pd.Index[Any]":
        return self._frame.index.copy()

    def where(self, position: int) -> str:
        if self._file is not None:
            return super().where(position)
        label = self._frame.index[position : position + 1].tolist()[0]
        return f"row {label!r}" if self._frame.index.is_unique else f"row {label!r} (position {position})"

    def frame(self) -> pd.DataFrame:
        return self._frame.copy(deep=not self._shared).set_axis(self._labels, axis=1)


def _checksum(numbers: NDArray[np.float64]) -> int:
    """Of the values and their order. Adding up rows a stride apart first makes it five times as fast."""
    bits, end = numbers.view(np.uint64), len(numbers) - len(numbers) % _STRIDE
    return zlib.crc32(bits[:end].reshape(-1, _STRIDE).sum(axis=0).tobytes() + bits[end:].tobytes())
