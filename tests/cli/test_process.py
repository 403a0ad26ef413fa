"""What only a real process shows: imports, locales, signals and pipes."""

import os
import signal
import subprocess
import sys
import time

import pytest

JOINTLM = [sys.executable, "-m", "jointlm"]
posix = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs Linux's devices")


def started(*arguments, stdout=subprocess.PIPE, **env):
    pipes = {"stdin": subprocess.PIPE, "stdout": stdout, "stderr": subprocess.PIPE}
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background hands down "ignore"
    try:
        return subprocess.Popen([*JOINTLM, *arguments], env=os.environ | env, **pipes)
    finally:
        signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("arguments", [["--help"], ["fmt", "trial.jlm"], ["check", "translog.jlm"]])
def test_commands_without_data_import_nothing_heavy(folder, arguments):
    err = started(*arguments, PYTHONPROFILEIMPORTTIME="1").communicate()[1].decode()
    imported = {line.split("|")[-1].strip() for line in err.splitlines()}
    assert "click" in imported
    assert not imported & {"numpy", "pandas", "scipy", "pyarrow"}


def test_output_is_utf_8_in_any_locale():
    process = started("fmt", "-", LC_ALL="C", PYTHONUTF8="0", PYTHONIOENCODING="ascii")
    assert process.communicate("Σ~x".encode()) == ("Σ ~ x\n".encode(), b"")
    assert "Σ".encode() in started("fit", "--help", PYTHONIOENCODING="cp1252").communicate()[0]


@posix
@pytest.mark.parametrize("arguments", [["fmt", "-"], ["--help"], ["translate", "-o", "/dev/full"]])
def test_a_full_disk_is_one_line(arguments):
    with open("/dev/full", "wb") as full:
        process = started(*arguments, stdout=full)
    err = process.communicate(b"y ~ x")[1]
    assert (process.returncode, err.count(b"\n")) == (2, 1)
    assert b"No space left" in err


@posix
def test_output_that_is_cut_short_is_an_error(tmp_path):
    limited = ["sh", "-c", 'ulimit -f 1; exec "$@" > out.jlm', "sh", sys.executable, "-uB", "-m", "jointlm", "fmt", "-"]
    ran = subprocess.run(limited, input=b"y ~ x\n" + b"# why\n" * 500, cwd=tmp_path, capture_output=True)
    assert (ran.returncode, ran.stderr.count(b"\n")) == (2, 1)


@posix
def test_a_closed_pipe_is_silent():
    process = started("fmt", "-")
    process.stdout.close()
    process.stdout = None
    assert process.communicate(b"y ~ x")[1] == b""
    assert process.returncode == 1


@posix
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_fit_leaves_nothing_behind(folder, stop):
    (scratch := folder / "scratch").mkdir()
    process = started("fit", "trial.jlm", "-", "-o", "scratch/out.txt", TMPDIR=str(scratch))
    deadline = time.monotonic() + 60
    while not list(scratch.glob("*/input")) and time.monotonic() < deadline:  # until it waits for its data
        time.sleep(0.02)
    process.send_signal(stop)
    assert process.wait(60) == 128 + stop
    assert process.communicate()[1].strip() == b""
    assert list(scratch.iterdir()) == []
