"""What every command does alike: its output, its messages and its exit status."""

import io
import os
import signal
import sys
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import click

from jointlm.errors import JointlmError, ModelWarning
from jointlm.storage.writing import replace_file

MISTAKE = 2  # the exit status for whatever the user can mend


def run(command: click.Command, arguments: Sequence[str]) -> int:
    """The exit status. The command finds the warnings given so far in its context's `obj`."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    given: list[str] = []

    def show(message: Warning | str, *_: Any) -> None:
        if str(message) not in given:
            given.append(str(message))
            tell(f"warning: {message}")

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", ModelWarning)
            warnings.showwarning = show  # type: ignore[assignment]
            return command.main(arguments, "jointlm", standalone_mode=False, obj=given) or 0
    except click.Abort:
        return 128 + signal.SIGINT
    except click.ClickException as error:
        with suppress(OSError):
            error.show()
    except JointlmError as error:
        tell(f"error: {error}")
    except MemoryError:
        tell("error: there is not enough memory for this model and these data.")
    except OSError as error:  # click has dealt with a closed pipe
        tell(f"error: {error.filename or 'cannot write the output'}: {error.strerror or error}.")
        _discard(sys.stdout)
    return MISTAKE


def tell(message: str) -> None:
    """On standard error. If that is closed or full, the result is still worth having."""
    try:
        click.echo(message, err=True)
    except OSError:
        _discard(sys.stderr)


def emit(content: str | Iterable[bytes], output: str | None = None) -> None:
    """To a file, or else to standard output; as UTF-8 with plain line ends on any machine."""
    pieces = [(content.rstrip("\n") + "\n").encode(errors="backslashreplace")] if isinstance(content, str) else content
    if output not in (None, "-"):
        replace_file(output, pieces)
    elif sys.stdout is None:
        raise JointlmError("standard output is closed. Name a file with --output.")
    else:
        for piece in pieces:
            while piece:  # under PYTHONUNBUFFERED, a disk that fills up takes a part and raises nothing
                piece = piece[sys.stdout.buffer.write(piece) :]
        sys.stdout.buffer.flush()


def _discard(stream: Any) -> None:
    """Or Python would try again to flush it on the way out, and complain."""
    with suppress(OSError, AttributeError), open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())
