"""The public data sets, by name. Each is kept once: in examples/ if an example uses it, else in tests/data/."""

from pathlib import Path

import pandas as pd

EXAMPLES = Path(__file__).parents[1] / "examples"
_FOLDERS = (EXAMPLES, Path(__file__).parent / "data")


def path(name):
    """The file `name`.csv."""
    return {file.stem: file for folder in _FOLDERS for file in folder.glob("*.csv")}[name]


def load(name):
    """A fresh frame, which the caller may change."""
    return pd.read_csv(path(name))
