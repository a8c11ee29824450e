import pytest

from ddbmigrate.mappings.design import WHOLE_TABLE, Scope
from ddbmigrate.mappings.errors import TargetError, UsageError
from ddbmigrate.mappings.records import replace
from tests.contract.samples import multiset
from tests.contract.tables import BY_SYMBOL_HASH, MONDAY, TUESDAY, append, columns, created, held, ticks

ROWS = [(MONDAY, "A", 1, 1.0), (TUESDAY, "B", 2, 2.0)]


def test_looking_creates_nothing(target):
    assert "trade" in target.script(ticks())
    assert "trade" in target.location("", "trade")
    target.rehearse(ticks())
    assert (target.scheme(""), target.describe("", "trade"), target.shared_kind) == (None, None, None)


@pytest.mark.parametrize(
    "design",
    [
        ticks(),
        ticks(engine="TSDB", keep_duplicates="LAST"),
        ticks(engine="TSDB", sort_key_buckets=(499,)),
        ticks(engine="PKEY"),
        ticks(database="other"),
    ],
    ids=["OLAP", "TSDB LAST", "TSDB with buckets", "PKEY", "second database"],
)
def test_neither_database_nor_table_exists(target, design):
    target.create(design)
    assert target.describe(design.database, "trade") == design
    assert target.scheme(design.database) == design.scheme
    assert (target.count(design, WHOLE_TABLE), held(target, design)) == (0, multiset([]))


def test_the_database_exists_and_the_table_does_not(target):
    trade, quote = created(target, ticks(), ROWS), created(target, ticks("quote"), ROWS[:1])
    assert (held(target, trade), held(target, quote)) == (multiset(ROWS), multiset(ROWS[:1]))


def test_both_exist(target):
    design = created(target, ticks(), ROWS)
    with pytest.raises(TargetError):
        target.create(design)
    assert held(target, design) == multiset(ROWS)


def test_a_table_exists_and_the_database_asked_for_does_not(target):
    trade = created(target, ticks(), ROWS)
    assert target.scheme("other") is None
    quote = created(target, ticks("quote", "TSDB", database="other"), ROWS[:1])
    assert (target.scheme("").engine, target.scheme("other").engine) == ("OLAP", "TSDB")
    assert (held(target, trade), held(target, quote)) == (multiset(ROWS), multiset(ROWS[:1]))


@pytest.mark.parametrize(
    "other",
    [ticks("quote", "TSDB"), ticks("quote", levels=(BY_SYMBOL_HASH,), partition_columns=("sym",))],
    ids=["engine", "levels"],
)
def test_a_database_keeps_its_scheme(target, other):
    design = created(target, ticks())
    with pytest.raises(TargetError):
        target.create(other)
    assert (target.scheme(""), target.describe("", "quote")) == (design.scheme, None)


@pytest.mark.parametrize(
    "design",
    [
        ticks("../up"),
        replace(ticks(), columns=columns(day="DATE", b="BLOB")),
        ticks(partition_columns=("price",)),
    ],
    ids=["name", "BLOB in OLAP", "partition by DOUBLE"],
)
def test_an_impossible_design_creates_nothing(target, design):
    with pytest.raises(UsageError):
        target.create(design)
    assert target.scheme("") is None


def test_rename_keeps_the_rows_and_frees_the_name(target):
    design = created(target, ticks(), ROWS)
    target.rename(design, "old")
    assert target.describe("", "trade") is None
    created(target, design, ROWS[:1])
    old = target.describe("", "old")
    with pytest.raises(TargetError):
        target.rename(design, "old")
    assert old == replace(design, name="old")
    assert (held(target, old), held(target, design)) == (multiset(ROWS), multiset(ROWS[:1]))


def test_drop_removes_one_table_and_keeps_the_database(target):
    trade, quote = created(target, ticks(), ROWS), created(target, ticks("quote"), ROWS)
    target.drop(trade)
    assert (target.describe("", "trade"), held(target, quote)) == (None, multiset(ROWS))
    target.drop(quote)
    assert target.scheme("") == trade.scheme
    assert target.count(created(target, trade), WHOLE_TABLE) == 0


def test_a_cleared_table_takes_rows_again(target):
    design = created(target, ticks(), ROWS)
    target.clear(design, WHOLE_TABLE)
    append(target, design, ROWS[:1], Scope(0, MONDAY), rows_before=0)
    assert held(target, design) == multiset(ROWS[:1])


@pytest.mark.parametrize("engine", ["OLAP", "TSDB", "PKEY"])
def test_added_columns_are_null_in_old_rows(target, engine):
    design = created(target, ticks(engine=engine), ROWS)
    added = columns(venue="SYMBOL", fee="DECIMAL64(2)")
    target.add_columns(design, added)
    wider = target.describe("", "trade")
    assert wider.columns == design.columns + added
    new = [(MONDAY, "C", 3, 3.0, "N", None)]
    append(target, wider, new, Scope(0, MONDAY), rows_before=1)
    assert held(target, wider) == multiset([(*row, None, None) for row in ROWS] + new)
