from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy
import pandas
import polars
import pyarrow
import pyarrow.feather
import pytest
from conftest import DB, counts, finish, rows, start, types

import alluvion

AT = datetime(2024, 7, 1, 12, tzinfo=ZoneInfo("Europe/Lisbon"))
COLUMNS = {
    "id": [1, 2],
    "price": [Decimal("1.10"), None],
    "day": [date(2025, 1, 31), None],
    "changed": [AT, AT],
    "blob": [b"\x00", None],
    "code": ["2025-01-31", None],
}
KINDS = [pandas.DataFrame, polars.DataFrame, pyarrow.table]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("items", [{}, {"items": [[{"sku": "a"}], []]}])
def test_a_frame_keeps_its_values(kind, items):
    alluvion.sync(kind(COLUMNS | items), DB, table="t", key="id")
    assert rows(f"select {', '.join(COLUMNS)} from t order by id") == list(zip(*COLUMNS.values(), strict=True))
    if items:
        assert rows("select sku from t__items") == [("a",)]


def test_frames_need_no_pyarrow():
    code = """
    import sys
    sys.modules["pyarrow"] = None
    import pandas, polars
    columns = {"id": [1, 2], "weight": [1.5, None], "code": ["2025-01-31", None]}
    alluvion.sync(pandas.DataFrame(columns), "warehouse.duckdb", table="a")
    alluvion.sync(polars.LazyFrame(columns), "warehouse.duckdb", table="b")
    """
    finish(start(code))
    both = "select id, weight, code from a union all select id, weight, code from b order by id"
    assert rows(both) == [(1, 1.5, "2025-01-31")] * 2 + [(2, None, None)] * 2


def test_what_pandas_has_beside_plain_columns_is_kept():
    frame = pandas.DataFrame(
        {"month": pandas.period_range("2025-01", periods=2, freq="M"), "kind": pandas.Categorical(["a", None]), 7: 1},
        index=pandas.Index(["x", "y"], name="sku"),
    )
    alluvion.sync(frame, DB, table="t", key="sku")
    assert rows("select sku, month, kind from t order by sku") == [("x", "2025-01", "a"), ("y", "2025-02", None)]
    alluvion.sync(pandas.DataFrame({"a": [1, 2]})[1:].reset_index(drop=True), DB, table="filtered")
    assert list(types("filtered")) == ["a"]


def test_chunks_may_differ_in_their_columns_and_forms():
    chunks = [
        pandas.DataFrame({"id": [1], "v": [None]}),
        polars.DataFrame({"id": [2], "v": ["b"]}),
        pandas.DataFrame({"id": [3, 4], "v": ["c", 4]}),
        pyarrow.table({"id": [5], "token": pyarrow.array([UUID(int=5).bytes], pyarrow.uuid())}),
    ]
    alluvion.sync(iter(chunks), DB, table="t")
    assert rows("select v, token from t order by id") == [
        *[(v, None) for v in (None, "b", "c", "4")],
        (None, UUID(int=5)),
    ]


@pytest.mark.parametrize("kind", KINDS)
def test_a_large_frame_arrives_whole(kind):
    ids = range(120_000)
    alluvion.sync(kind({"id": list(ids), "text": [f"{id:040}" for id in ids]}), DB, table="t")
    assert rows("select count(distinct id), count(*) from t where text::bigint = id") == [(len(ids), len(ids))]


def test_an_appended_frame_adds_only_the_rows_past_its_bookmark():
    asked = []

    def load(ids):
        table = pyarrow.table({"id": ids, "changed": [AT] * len(ids), "tags": [[AT]] * len(ids)})
        return counts(alluvion.sync(lambda since: asked.append(since) or table, DB, table="t", cursor="changed"))

    assert [load([1, 2]), load([1, 2, 3])] == [[(2, 0, 0)] * 2, [(1, 0, 0)] * 2]
    assert asked == [None, AT] and asked[1].tzinfo == UTC


def test_an_appended_row_is_known_again_in_any_form():
    record = {"id": 1, "changed": AT, "price": Decimal("1.50"), "tags": [{"n": 1}], "gone": None}
    record |= {"took": timedelta(seconds=-1.5), "waited": timedelta(), "most": float("inf")}
    frames = [kind([record]) for kind in (pandas.DataFrame, polars.DataFrame, pyarrow.Table.from_pylist)]
    for data in [record], *frames, polars.DataFrame([record | {"id": 1.0}]):
        alluvion.sync(data, DB, table="t", cursor="changed")
    assert rows("select count(*) from t") == [(1,)]


def test_a_float32_has_the_same_value_in_any_form():
    singles = numpy.float32([0.1, numpy.nan])
    plain = {"id": [1, 2], "v": singles}
    in_polars = polars.DataFrame(plain).fill_nan(None).with_columns(x=polars.lit(None, polars.Int128))
    for data in pandas.DataFrame(plain), pandas.DataFrame(plain | {"x": [[], []]}), in_polars:
        alluvion.sync(data, DB, table="t", cursor="id", lookback=5)
    alluvion.sync([{"id": 1, "v": singles[0]}], DB, table="t", cursor="id", lookback=5)
    assert rows("select id, v from t order by id") == [(1, 0.1), (2, None)]


def test_an_index_that_is_named_like_a_column_must_repeat_it():
    frame = pandas.DataFrame({"id": [1, 2]}).set_index("id", drop=False)
    assert counts(alluvion.sync(frame, DB, table="t")) == [(2, 0, 0)]
    for data, words in (frame * 2, "two columns called `id`"), (frame["id"], "to_frame"):
        with pytest.raises(alluvion.Error, match=words):
            alluvion.sync(data, DB, table="t")


def test_an_unnamed_index_is_kept_if_it_may_hold_the_ids():
    by_id = pandas.DataFrame.from_dict({101: {"v": "a"}, 102: {"v": "b"}}, orient="index")
    alluvion.sync(by_id, DB, table="ids")
    assert counts(alluvion.sync(by_id, DB, table="by_key", key="index")) == [(2, 0, 0)]
    assert rows("select index, v from ids order by 1") == [(101, "a"), (102, "b")]

    plain = pandas.DataFrame({"v": [3, 1, 2]})
    numbered = [plain.sort_values("v"), pandas.concat([plain, plain]), [plain[:2], plain[2:]]]
    for at, data in enumerate(numbered):
        alluvion.sync(data, DB, table=f"t{at}")
    alluvion.sync(plain[plain.v > 1], DB, table="keyed", key="v")
    with_index = rows("select table_name from information_schema.columns where column_name = 'index' order by 1")
    assert with_index == [("by_key",), ("ids",)]


def test_the_largest_integers_of_polars_are_kept():
    alluvion.sync(polars.DataFrame({"n": [2**100]}, schema={"n": polars.Int128}), DB, table="t")
    assert rows("select n from t") == [(2**100,)]


def test_history_keeps_a_frames_versions(postgres):
    for price in 1, 2:
        frame = pandas.DataFrame({"sku": ["a"], "price": [price]})
        alluvion.sync(frame, postgres, table="prices", mode="history", key="sku")
    assert rows("select price, _sync_valid_to is null from prices order by 1", postgres) == [(1, False), (2, True)]


def test_the_arrow_files_of_other_writers_are_read(folder):
    columns = COLUMNS | {"kind": ["a", "b"], "tags": [["a long text that a view does not hold inline"], []]}
    frame = polars.DataFrame(columns, schema_overrides={"kind": polars.Categorical})
    (folder / "in").mkdir()
    pyarrow.feather.write_feather(frame.to_arrow(), "in/a.feather")
    frame.write_ipc("in/b.arrow", compression="zstd")
    frame.write_ipc_stream("in/c.arrows")
    assert counts(alluvion.sync(folder / "in", DB)) == [(2, 0, 0), (1, 0, 0)] * 3
    all_three = " intersect ".join(
        f"select id, price, changed, kind, (select value from {t}__tags) from {t}" for t in "abc"
    )
    assert rows(f"{all_three} order by id limit 1") == [(1, Decimal("1.10"), AT, "a", columns["tags"][0][0])]
