import errno
import os

import pytest

from jointlm import JointlmError
from jointlm.storage.writing import replace_file


@pytest.fixture
def old(tmp_path):
    (path := tmp_path / "old.txt").write_bytes(b"old")
    return path


def test_permissions_and_links_are_kept(old):
    old.chmod(0o640)
    (link := old.with_name("link")).symlink_to(old.name)
    replace_file(link, [b"n", b"ew"])
    assert (old.read_bytes(), old.stat().st_mode & 0o777, link.is_symlink()) == (b"new", 0o640, True)


def test_a_new_file_gets_the_usual_permissions(old):
    replace_file(new := old.with_name("n" * 250), [b""])
    assert new.stat().st_mode == old.stat().st_mode


@pytest.mark.parametrize(
    ("trouble", "raised"), [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space"), JointlmError)]
)
def test_trouble_half_way_leaves_the_old_file_and_nothing_else(old, trouble, raised):
    def pieces():
        yield b"half"
        raise trouble

    with pytest.raises(raised):
        replace_file(old, pieces())
    assert old.read_bytes() == b"old"
    assert list(old.parent.iterdir()) == [old]


def test_a_read_only_file_is_not_replaced(old, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)  # root may write anything
    with pytest.raises(JointlmError, match="Permission denied"):
        replace_file(old, [b"new"])
    assert old.read_bytes() == b"old"


def test_a_pipe_is_written_to_and_a_folder_refused(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        replace_file(pipe, [b"through"])
        assert reader.read() == b"through"
    with pytest.raises(JointlmError, match="Is a directory"):
        replace_file(tmp_path, [b""])
