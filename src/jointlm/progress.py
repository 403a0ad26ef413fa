"""A progress bar for long work, shown only where a person is watching."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_DELAY = 1.0  # seconds; quick work shows no bar


@contextmanager
def progress(description: str, total: int | None = None, unit: str = "rows") -> Iterator[Callable[[int], object]]:
    """Gives a function to call with each amount of work done. The bar goes to standard error, and is wiped."""
    if not ("ipykernel" in sys.modules or (sys.stderr and sys.stderr.isatty())):
        yield lambda _: None
        return
    from tqdm import tqdm

    with tqdm(desc=description, total=total, unit=f" {unit}", unit_scale=True, delay=_DELAY, leave=False) as bar:
        yield bar.update
