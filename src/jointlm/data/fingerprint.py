"""A digest of the values that a fit used."""

import json
from hashlib import sha256

import numpy as np

from jointlm.data.source import Chunk, Coded, Column, Request, Source


def fingerprint(source: Source, request: Request) -> str:
    """SHA-256, in hexadecimal, of the requested columns' names and cells, however those were stored or cut up.

    A Dask frame's rows never meet in one place. Its digest is of the digests of its chunks, so it depends on the
    partitions too.
    """
    request = Request(tuple(sorted(request.names)), request.labels)
    if source.remote:
        return source.reduce(request, _of_chunk, _of_pair)
    digests = {name: sha256() for name in request.names}
    for chunk in source.chunks(request):
        for name, column in chunk.columns.items():
            digests[name].update(_cells(column))
    return _of_texts([[name, digest.hexdigest()] for name, digest in digests.items()])


def _cells(column: Column) -> bytes:
    """A fixed number of bytes for each cell, the same for every NaN, and for 0 and -0."""
    if not isinstance(column, Coded):
        return np.where(np.isnan(column), np.nan, column + 0.0).astype("<f8", copy=False).tobytes()
    levels = b"".join(sha256(level.encode()).digest()[:16] for level in column.levels)
    return bytes(np.frombuffer(levels + bytes(16), dtype="V16")[column.codes].tobytes())


def _of_texts(texts: object) -> str:
    return sha256(json.dumps(texts).encode()).hexdigest()


def _of_chunk(chunk: Chunk) -> str:
    return _of_texts([[name, sha256(_cells(column)).hexdigest()] for name, column in chunk.columns.items()])


def _of_pair(earlier: str, later: str) -> str:
    return _of_texts([earlier, later])
