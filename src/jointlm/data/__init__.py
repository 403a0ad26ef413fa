"""Tables, files and Dask frames, as chunks of the needed columns."""

from jointlm.data.files import open_file
from jointlm.data.fingerprint import fingerprint
from jointlm.data.opening import from_columns, open_source
from jointlm.data.source import Chunk, Coded, Column, Request, Source, take
from jointlm.data.spreading import spread
from jointlm.data.threads import single_blas_thread

__all__ = [
    "Chunk",
    "Coded",
    "Column",
    "Request",
    "Source",
    "fingerprint",
    "from_columns",
    "open_file",
    "open_source",
    "single_blas_thread",
    "spread",
    "take",
]
