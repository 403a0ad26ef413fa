import pytest

from jointlm.data import delimited, memory, parquet, streamed


@pytest.fixture
def short_chunks(monkeypatch):
    monkeypatch.setattr(memory, "CHUNK_ROWS", 50)


@pytest.fixture
def streaming(monkeypatch, short_chunks):
    """Every file counts as large."""
    monkeypatch.setattr(delimited, "SMALL_BYTES", 0)
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 512)
    monkeypatch.setattr(parquet, "SMALL_CELLS", -1)
    monkeypatch.setattr(streamed, "KEPT_CELLS", -1)


@pytest.fixture
def write(tmp_path):
    def write(content, name="d.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write
