import collections
import dataclasses
import enum
import functools
import ipaddress
import json
import math
import random
import sqlite3
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy
import pandas
import pydantic
import pytest
from conftest import DB, counts, rows, types

import alluvion

VALUES = {
    "id": 2**62,
    "price": Decimal("12345678901234567890.10"),
    "ratio": 0.1 + 0.2,
    "paid": True,
    "day": date(2025, 1, 31),
    "opens": time(9, 30, 0, 5),
    "wall": datetime(2025, 3, 30, 2, 30),
    "instant": datetime(2025, 7, 1, 12, 0, 0, 250000, ZoneInfo("Europe/Lisbon")),
    "old": datetime(1850, 1, 1, tzinfo=ZoneInfo("Europe/Amsterdam")),
    "token": UUID(int=7),
    "blob": b"\x00\xff\\x41'a",
    "marked": "\x01u is no tag",
    "zip": "00731",
}
LOOP = {"id": 1}
LOOP["own"] = LOOP


@pytest.mark.parametrize("server", [False, True])
def test_values_come_back_with_their_types(server, postgres):
    destination = postgres if server else DB
    alluvion.sync([VALUES | {"items": [VALUES]}], destination, table="typed", key="id")
    for table in "typed", "typed__items":
        (row,) = alluvion.query(destination, f"select {', '.join(VALUES)} from {table}")
        assert row == VALUES
        assert list(map(type, row.values())) == list(map(type, VALUES.values()))
    assert alluvion.verify([VALUES | {"items": [VALUES]}], destination, table="typed")


def test_other_values_become_what_they_stand_for():
    class Colour(enum.Enum):
        RED = "red"

    @dataclasses.dataclass
    class Point:
        x: int

    record = {
        "colour": Colour.RED,
        "point": Point(1),
        "took": timedelta(seconds=-1.5),
        "count": numpy.int32(3),
        "at": numpy.datetime64("2025-01-31T10:00:00", "ns"),
        "missing": pandas.NaT,
        "seen": "2025-01-31T10:00:00Z",
        "by_day": {date(2025, 1, 31): Decimal("1.50")},
    }
    alluvion.sync([record], DB, table="t", columns={"by_day": {"nested": "json"}})
    at = datetime(2025, 1, 31, 10)
    assert rows("select colour, point__x, epoch(took), count, t.at, seen, by_day::text from t") == [
        ("red", 1, -1.5, 3, at, at.replace(tzinfo=UTC), '{"2025-01-31":1.50}')
    ]
    assert "missing" not in types("t")


def test_what_only_resembles_a_built_in_type_is_taken_for_it():
    class Word(str):
        def __str__(self):
            return "not its value"

    @dataclasses.dataclass
    class Ring:
        keys: int

    record = collections.OrderedDict(
        point=collections.namedtuple("Point", "x y")(1, 2),
        ring=Ring(3),
        word=Word("a"),
        weight=numpy.float64(1.5),
        file=Path("a/b"),
        host=ipaddress.ip_address("192.0.2.1"),
        queue=collections.deque([4]),
        ratio=math.nan,
        price=Decimal("NaN"),
        most=-math.inf,
    )
    alluvion.sync([record], DB, table="t")
    assert rows("select point__y, ring__keys, word, weight, file, host, most, value from t, t__queue") == [
        (2, 3, "a", 1.5, "a/b", "192.0.2.1", -math.inf, 4)
    ]
    assert not {"ratio", "price"} & set(types("t"))


def test_a_model_gives_its_values():
    class Shop(pydantic.BaseModel):
        site: pydantic.HttpUrl
        price: Decimal

    row = numpy.array([(1, 2)], dtype=[("x", "i4"), ("y", "i4")])[0]
    shop = Shop(site="https://example.com/a", price="1.50")
    alluvion.sync([{"shop": shop, "lands": pydantic.RootModel[list[str]](["US"]), "row": row}], DB, table="t")
    assert rows("select shop__site, shop__price, row__y, value from t, t__lands") == [
        (str(shop.site), shop.price, 2, "US")
    ]


def test_any_nesting_of_built_in_values_arrives_as_its_json():
    chance = random.Random(7)
    scalars = [None, True, False, 0, 255, 256, -1, 2**16, -(2**31), 2**31, -(2**70), 2**2100, 0.1, 1e300]
    scalars += ["", '"\\\n', "\x01s", "é😀", "x" * 70_000]

    def value(depth):
        if depth == 0 or chance.random() < 0.3:
            return chance.choice(scalars)
        items = [value(depth - 1) for _ in range(chance.randrange(6))]
        keys = chance.sample(["a", "", '"', "\x01n", 7, 1.5, None, False], len(items))
        return chance.choice([items, tuple(items), dict(zip(keys, items, strict=True))])

    values = [value(4) for _ in range(100)] + [list(range(2500)), dict.fromkeys(range(2001), 1)]
    sets = [{3, 10, -1}, frozenset("cab"), set(range(2500, 0, -1)), set(), frozenset()]
    records = ({"id": id, "v": [each]} for id, each in enumerate(values + sets))
    alluvion.sync(records, DB, table="t", columns={"v": {"nested": "json"}})
    assert [v for ((v,),) in rows("select v from t order by id")] == json.loads(
        json.dumps(values + [sorted(each) for each in sets])
    )


def test_a_record_that_is_too_large_is_rejected_alone():
    records = [{"id": 1, "v": "x" * 2000}, {"id": 2, "v": "x"}]
    (table,) = alluvion.sync(records, DB, table="t", max_record_size=1024, on_error="reject").tables
    assert (table.rejected, rows("select id from t")) == (1, [(2,)])


def test_a_databases_cursor_is_a_source():
    database = sqlite3.connect(":memory:")
    alluvion.sync(database.execute("select 1 as id, 'a' as v"), DB, table="t")
    assert rows("select id, v from t") == [(1, "a")]
    database.row_factory = sqlite3.Row
    with pytest.raises(alluvion.Error, match="two columns called `id`"):
        alluvion.sync(database.execute("select 1 as id, 2 as id").fetchall(), DB, table="t")


def test_records_may_be_pages_rows_or_one_reused_dict():
    def records():
        reused = {}
        for reused["id"] in 1, 2:
            yield reused
        yield [{"id": 3}, collections.namedtuple("Row", "id")(4)]
        database = sqlite3.connect(":memory:")
        database.row_factory = sqlite3.Row
        yield tuple(database.execute("select 5 as id"))

    job = alluvion.sync(records, DB, table="t")
    assert (job.status, job.tables[0].inserted) == ("succeeded", 5)
    assert rows("select id from t order by id") == [(1,), (2,), (3,), (4,), (5,)]


def test_a_record_that_leaves_is_flagged_unless_the_extract_is_incremental():
    def load(ids, **keys):
        return counts(alluvion.sync(({"id": id} for id in ids), DB, table="t", key="id", **keys))

    assert load([1, 2, 3]) == [(3, 0, 0)]
    assert load([1, 2]) == [(0, 0, 1)]
    assert load([4], extract="incremental") == [(1, 0, 0)]
    with pytest.raises(alluvion.Error, match="allow"):
        load([])


def test_masks_see_values_without_their_tags():
    record = {"id": 1, "token": UUID(int=7), "day": date(2025, 1, 31)}
    alluvion.sync([record], DB, table="t", masks=[{"field": "token", "mask": "hash"}])
    assert rows(f"select token = sha256('{UUID(int=7)}'), day from t") == [(True, record["day"])]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ([{"id": 1}, {"id": 2, "a": [{"b": object()}]}], "row 2: `a.b`: a value of the type object"),
        ([{"id": 1, "a": len}], "row 1: `a`: a value of the type builtin_function"),
        ([{"id": 1, "a": numpy.timedelta64(1, "M")}], "row 1: `a`: a value of the type timedelta64"),
        ([LOOP], "row 1 contains itself"),
        ([{"id": 1}, "text"], "row 2 is of the type str"),
        ([{"id": 1}, {"id": None}], "row 2"),
    ],
)
def test_a_bad_record_is_named(data, words):
    with pytest.raises(alluvion.Error, match=words) as caught:
        alluvion.sync(data, DB, table="t", key="id")
    assert caught.value.class_ == "data"


@pytest.mark.parametrize(
    "values",
    [
        [1, 9, 10],
        [1e-06, 1e-05, 0.5],
        [b"\x01", b"\x10", b"\xf0"],
        [Decimal("1.5"), Decimal("9.5"), Decimal("10.5")],
        [date(2024, 1, day) for day in (1, 2, 3)],
        [datetime(2024, 1, 1, hour, tzinfo=ZoneInfo("Asia/Tokyo")) for hour in (1, 2, 3)],
        [f"2024-01-0{day}T10:00:00Z" for day in (1, 2, 3)],
    ],
)
def test_a_function_gets_the_bookmark_in_the_type_of_its_cursor(values):
    asked = []

    def load(known):
        def fetch(since):
            asked.append(since)
            return ({"id": at, "v": value} for at, value in enumerate(known) if since is None or value >= since)

        return counts(alluvion.sync(fetch, DB, table="t", key="id", cursor="v"))

    assert [load(values[:2]), load(values)] == [[(2, 0, 0)], [(1, 0, 0)]]
    assert asked == [None, values[1]] and type(asked[1]) is type(values[1])


def test_the_bookmark_goes_only_to_the_parameter_that_is_meant_for_it(caplog):
    asked = []

    def fetch(size=100, *, since=0):
        asked.append((size, since))
        return [{"id": 1, "v": 2.5}, {"id": 2, "v": 1}]

    for function in fetch, functools.partial(fetch, size=5), lambda size=7: fetch(size):
        alluvion.sync(function, DB, table="t", key="id", cursor="v")
    assert asked == [(100, 0), (5, 2.5), (7, 0)] and "gets no bookmark" in caplog.text
