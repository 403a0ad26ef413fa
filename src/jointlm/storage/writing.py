"""A file is replaced whole or not at all."""

import errno
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from jointlm.errors import JointlmError


def replace_file(path: str | os.PathLike[str], pieces: Iterable[bytes]) -> None:
    """Write beside the file, then rename. An old file keeps its permissions, and a link to it stays a link."""
    try:
        target = Path(os.path.expanduser(path))
        if _is_stream(target):
            with target.open("ab") as stream:
                stream.writelines(pieces)
        else:
            _replace(Path(os.path.realpath(target)), pieces)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise JointlmError(f"cannot write {path}: {error.strerror}.") from error


def _is_stream(path: Path) -> bool:
    """A device or a pipe cannot be replaced, and nor can whatever /dev/stdout leads to."""
    return path.exists() and (not path.is_file() or path.parent in (Path("/dev"), Path("/dev/fd")))


def _replace(target: Path, pieces: Iterable[bytes]) -> None:
    if target.exists() and not os.access(target, os.W_OK):  # a rename would not ask
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    draft = target.with_name(f".jointlm-{os.urandom(8).hex()}")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
