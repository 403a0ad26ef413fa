"""What is worked out from a fit's summaries when first asked for, and what a saved fit keeps in their place."""

from collections.abc import Callable
from typing import TypeVar, cast

from jointlm.data import single_blas_thread
from jointlm.results.result import Result

T = TypeVar("T")


def remembered(result: Result, key: str, compute: Callable[[], T]) -> T:
    """The value must be a DataFrame, a number, a string or a tuple of these. It is shared: copy it to hand it out."""
    if key not in result.memo:
        with single_blas_thread():
            result.memo[key] = compute()
    return cast(T, result.memo[key])
