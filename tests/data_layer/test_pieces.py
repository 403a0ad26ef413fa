"""Streamed files and Dask frames give what the same table gives in memory."""

import operator
import os
import pickle

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from reading import cells, column, rows_with_history, table, types

from jointlm.data import Request, delimited, fingerprint, open_source, streamed
from jointlm.errors import DataError, ModelWarning

N = 230
LATE = pd.DataFrame(
    {
        "whole_then_not": [*range(N - 1), 0.5],
        "empty_then_numbers": [np.nan] * (N - 1) + [1.5],
        "empty_then_text": [None] * (N - 1) + ["a"],
        "new_level": ["a", "b"] * (N // 2 - 1) + ["c", None],
        "sex": ["F"] * (N - 1) + ["M"],
        "flag": [False] * (N - 1) + [True],
        "id": [*map(str, range(N - 1)), "A7"],
        "long_id": [*range(N - 2), 2**60, 2**60 + 1],
        "site": np.arange(N) % 11,
    }
)
LABELS = frozenset(["id", "long_id", "site"])


def in_partitions(frame, ends):
    parts = [dask.delayed(frame[start:end]) for start, end in zip([0, *ends], [*ends, len(frame)], strict=True)]
    return dd.from_delayed(parts, meta=frame[:0])


@pytest.fixture(params=["csv", "parquet", "dask"])
def store(request, streaming, tmp_path):
    def store(frame):
        if request.param == "dask":
            return open_source(in_partitions(frame, [0, 1, 1, 3, 120]))
        getattr(frame, f"to_{request.param}")(path := tmp_path / f"d.{request.param}", index=False)
        return open_source(path)

    return store


@pytest.mark.parametrize("history", [0, 2, 60])
def test_what_shows_only_in_the_last_rows(store, history):
    request, source, memory = Request(tuple(LATE), LABELS, history), store(LATE), open_source(LATE)
    assert types(source, request) == types(memory, request)
    assert rows_with_history(source, request) == rows_with_history(memory, request)
    if not source.remote:
        assert fingerprint(source, request) == fingerprint(memory, request)
        assert table(source, LABELS) == table(LATE, LABELS)


@pytest.mark.parametrize("values", [[*map(str, range(N - 1)), "12o"], ["12o"] * 60 + [*map(str, range(N - 60))]])
def test_a_stray_at_either_end(store, values):
    with pytest.raises(DataError, match=r"column 'x'.*'12o'"):
        rows_with_history(store(pd.DataFrame({"x": values})), Request(("x",)))


@pytest.mark.parametrize(("late", "labels"), [("Né.", ""), ("ｎe\u0301", "x")])
def test_a_level_spelt_in_two_ways_is_a_warning(store, late, labels):
    data = pd.DataFrame({"x": ["né"] * (N - 1) + [late]})
    for source in (store(data), open_source(data)):
        with pytest.warns(ModelWarning, match=f"'né' and '{late}'"):
            rows_with_history(source, Request(("x",), frozenset(labels)))


@pytest.mark.parametrize(
    "dates", [["09.01.2020", "03.02.2020"], ["9 Jan 2020", "3 Feb 2020"], ["2020/9/1", "2020/10/1"]]
)
def test_dates_that_sort_out_of_time_are_a_warning(store, dates):
    with pytest.warns(ModelWarning, match="sort as text"):
        rows_with_history(store(pd.DataFrame({"x": dates * 60})), Request(("x",), frozenset("x")))


def test_no_rows_or_no_columns(store):
    assert store(LATE[:0]).reduce(Request(("site",)), lambda chunk: chunk.size, operator.add) == 0
    assert store(LATE).reduce(Request(()), lambda chunk: chunk.size, operator.add) == N


def test_a_late_stray_has_its_line(streaming, write):
    with pytest.raises(DataError, match=r"line 202 of .*'n/a'"):
        column(write("x\n" + "1\n" * 200 + "n/a\n"))


def test_only_rows_that_are_wholly_empty_are_left_out(streaming, write):
    source = open_source(write("x,y,z\n" + "1,2,3\n" * 200 + ",5,\n,,\n4,,\n"))
    assert cells(column(source))[199:] == cells(column(source))[199:] == [1, None, 4]
    assert len(source.index()) == len(source.frame()) == 202


@pytest.mark.parametrize("order", ["xgh", "ghx", "g"])
def test_blocks_never_cut_a_quoted_cell(streaming, write, order):
    rng = np.random.default_rng(0)
    words = ["a" + "".join(rng.choice(list('b,"\n'), 40)) + "z" for _ in range(N)]
    frame = pd.DataFrame({"x": range(N), "g": words, "h": words[::-1]})[list(order)]
    assert table(write(frame.to_csv(index=False))) == frame.to_dict("list")


def test_plain_columns_cost_one_pass(streaming, write, monkeypatch):
    source, blocks, read = open_source(write("x,g\n" + "1.5,a\n" * 5000)), delimited.Rows.tables, []

    def counted(*arguments):
        for block in blocks(*arguments):
            read.append(len(block))
            yield block

    monkeypatch.setattr(delimited.Rows, "tables", counted)
    source.schema(request := Request(("x", "g")))
    assert source.reduce(request, lambda chunk: chunk.size, operator.add) == source.size == 5000
    assert 5000 <= sum(read) < 5200


def test_columns_of_text_files_are_kept_if_they_are_short(streaming, tmp_path, monkeypatch):
    monkeypatch.setattr(streamed, "KEPT_CELLS", LATE.size)
    LATE.to_csv(path := tmp_path / "d.csv", index=False)
    request, source, memory = Request(tuple(LATE), LABELS, 2), open_source(path), open_source(LATE)
    assert (
        rows_with_history(source, request) == rows_with_history(source, request) == rows_with_history(memory, request)
    )
    path.unlink()
    assert fingerprint(source, request) == fingerprint(memory, request)
    with pytest.raises(DataError, match="has changed"):
        column(source, "site")  # in another role


def test_a_dask_frame_must_give_the_same_numbers_in_each_pass():
    order, rng = dd.from_pandas(LATE[["site"]] / 7, 3), np.random.default_rng(0)
    shuffled = open_source(order.map_partitions(lambda rows: rows.sample(frac=1)))
    noisy = open_source(order.map_partitions(lambda rows: rows + rng.random()))
    for source in (shuffled, shuffled, noisy):
        assert source.reduce(Request(("site",)), lambda chunk: chunk.size, operator.add) == N
    with pytest.raises(DataError, match="column 'site' has changed"):
        noisy.reduce(Request(("site",)), lambda chunk: chunk.size, operator.add)


def test_a_file_that_changes_is_an_error(streaming, write):
    source = open_source(path := write("x\n" + "1\n" * 200))
    assert cells(column(pickle.loads(pickle.dumps(source)))) == [1] * 200
    chunks = source.chunks(Request(("x",)))
    next(chunks)
    write("x\n" + "2\n" * 200)
    os.utime(path, (0, 0))  # some file systems' clocks are coarse
    for read in (lambda: list(chunks), lambda: column(source)):
        with pytest.raises(DataError, match="has changed"):
            read()


def test_what_needs_all_rows_says_so(store, monkeypatch):
    monkeypatch.setattr(streamed, "GATHER_CELLS", N - 1)
    source = store(LATE)
    with pytest.raises(DataError, match="the median needs all rows at once"):
        source.gather(Request(("site",)), "the median")
    with pytest.raises(DataError, match="all rows at once"):
        source.frame()


@pytest.mark.parametrize("known", [True, False])
def test_categories_on_dask(known):
    frame = pd.DataFrame({"x": pd.Categorical(["low", "high"] * 3, ["low", "high"], ordered=True)})
    data = in_partitions(frame, [0, 1])
    source = open_source(data if known else data.assign(x=data.x.cat.as_unknown()))
    assert types(source, Request(("x",))) == {"x": ("ordered", ("low", "high"))}
    assert rows_with_history(source, Request(("x",))) == [[[cell]] for cell in frame.x]


def test_partitions_with_their_own_categories_are_text():
    source = open_source(dd.from_pandas(pd.DataFrame({"x": list("bbaa")}), 2).astype("category"))
    assert types(source, Request(("x",))) == {"x": "text"}
    assert rows_with_history(source, Request(("x",))) == [[[cell]] for cell in "bbaa"]


def test_a_dask_frame_is_a_snapshot_with_a_fingerprint():
    data, request = dd.from_pandas(LATE[["site"]], 3), Request(("site",))
    source = open_source(data)
    before = fingerprint(source, request)
    data["site"] = data.site + 1
    assert fingerprint(source, request) == before != fingerprint(open_source(data), request)
