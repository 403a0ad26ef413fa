import io
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from jointlm.cli.commands import jointlm
from jointlm.cli.terminal import run


class Ran(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A copy of the examples, as the working folder."""
    shutil.copytree(Path(__file__).parents[2] / "examples", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def command(folder, capsys, monkeypatch):
    """Runs in this process, which saves importing pandas each time."""

    def command(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        return Ran(run(jointlm, arguments), *capsys.readouterr())

    return command
