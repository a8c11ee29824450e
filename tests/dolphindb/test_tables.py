"""What only a server has: shared tables, catalogs, tables made by others, and the SDK."""

import pickle
from contextlib import closing

import pytest

from ddbmigrate.connectors.access import Access
from ddbmigrate.connectors.registry import open_source
from ddbmigrate.mappings.design import WHOLE_TABLE, Level, Scheme, Scope, TableDesign
from ddbmigrate.mappings.errors import CountMismatch, SourceError, TargetError, UsageError
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.types import DATE, INT
from tests.contract.samples import multiset, tuples
from tests.contract.tables import (
    BY_DAY,
    BY_SYMBOL_HASH,
    MONDAY,
    TUESDAY,
    append,
    columns,
    created,
    held,
    ticks,
)

ROWS = [(MONDAY, "AAPL", 1, 1.5), (TUESDAY, "GS", 2, None), (TUESDAY, "GS", 2, None)]
COMPO = ticks(levels=(BY_SYMBOL_HASH, BY_DAY), partition_columns=("sym", "day"))


@pytest.mark.parametrize("kind", ["memory", "stream"])
def test_shared_tables(server, database, opened, kind):
    target = opened(f"{server.url('')}?kind={kind}")
    design = created(target, TableDesign(database, ticks().columns, Scheme(kind.upper())), ROWS)
    assert server.design(None, database)["kind"] == kind
    assert target.describe("", database) == design
    with pytest.raises(TargetError, match="already exists"):
        target.create(design)
    with pytest.raises(CountMismatch):
        append(target, design, ROWS, rows_before=0)
    assert held(target, design) == multiset(ROWS)
    target.drop(design)
    assert (None, database) not in server.tables()


def test_a_stream_is_never_emptied(server, database, opened):
    target = opened(f"{server.url('')}?kind=stream")
    design = created(target, TableDesign(database, ticks().columns, Scheme("STREAM")), ROWS)
    with pytest.raises(TargetError, match="stream"):
        target.clear(design, WHOLE_TABLE)


def test_a_catalogs_schema_leads_to_its_database(server, target, database, opened):
    created(target, ticks(), ROWS)
    server.run(f'createCatalog("{database}"); createSchema("{database}","dfs://{database}","old")')
    assert opened(f"{server.url('old')}?catalog={database}").count(ticks(), WHOLE_TABLE) == 3
    new = opened(f"{server.url('new')}?catalog={database}")
    created(new, ticks(), ROWS[:1])
    assert new.location("", "trade") == f"{database}.new.trade"
    assert server.count(f"{database}_new", "trade") == 1


def test_odd_column_names_of_an_existing_table(server, database, opened):
    server.run(f'share table(1:0,["2 ab","select"],["INT","LONG"]) as {database}')
    target = opened(f"{server.url('')}?kind=memory")
    design = target.describe("", database)
    append(target, design, [(1, 2)])
    assert tuples(target.read(design, WHOLE_TABLE, ["select", "2 ab"])) == [(2, 1)]


def test_a_primary_key_that_the_server_hides_is_not_guessed(server, target):
    created(target, ticks(engine="PKEY"))
    server.configure(primary_key_field=None)
    assert target.describe("", "trade").primary_key == ()


@pytest.mark.parametrize("encoding", ["base", "plain"])
def test_a_large_scope_is_read_by_partition_and_in_blocks(server, target, encoding):
    server.configure(symbol_encoding=encoding, messages=True)
    design = replace(COMPO, scheme=replace(COMPO.scheme, engine="TSDB"), sort_columns=("sym",))
    design = replace(design, columns=(*design.columns[:3], *columns(note="BLOB")))
    rows = [(MONDAY, "AAPL" if number else "GS", number, b"x") for number in range(9000)]
    created(target, design, rows)
    batches = list(target.read(design, Scope(1, MONDAY)))
    assert sorted(map(len, batches)) == [1, 807, 8192]
    assert multiset(tuples(batches)) == multiset(rows)
    unfinished = target.read(design, Scope(0, 9))
    next(unfinished)
    unfinished.close()
    assert target.count(design, WHOLE_TABLE) == 9000


def test_counts_are_split_where_a_query_may_touch_few_partitions(server, target):
    days = tuple(range(MONDAY, MONDAY + 9))
    rows = [(day, "A", 1, 1.5) for day in days]
    design = created(target, ticks(levels=(Level("VALUE", DATE, days),)), rows)
    server.configure(max_partitions_per_query=2)
    assert target.counts(design, 0) == {Scope(0, day): 1 for day in days}
    assert target.count(design, WHOLE_TABLE) == 9
    assert held(target, design) == multiset(rows)


def test_a_small_table_takes_few_requests(server, target):
    target.rehearse(created(target, ticks("first")))
    before = len(server.scripts())
    design = ticks("second")
    target.describe("", design.name)
    target.rehearse(design)
    target.create(design)
    target.counts(design, 0)
    assert len(server.scripts()) - before <= 6


def test_the_sdks_table_needs_no_clear_password_and_no_variable(server, target):
    design = created(target, ticks(), ROWS)
    before = len(server.logins())
    table = target.handle(design)
    assert table.select("seq").where("sym = `GS").toDF()["seq"].tolist() == [2, 2]
    assert server.logins()[before:] == [("admin", "rsa", True)]
    assert server.variables() == []


def test_a_source_is_sliced_by_time(server, target, database):
    created(target, COMPO, ROWS)
    created(target, ticks("small", levels=COMPO.levels, partition_columns=()), ROWS)
    with closing(pickle.loads(pickle.dumps(open_source(server.url(database), Access())))) as source:
        assert source.table_names() == ["small", "trade"]
        table = source.table("trade")
        assert (table.design, table.partition_column, table.repeatable) == (COMPO, "day", False)
        assert [(part.name, part.rows) for part in table.slices] == [("2024-01-01", 1), ("2024-01-02", 2)]
        batches = [each.data for each in source.read(table, table.slices[1], COMPO.names, batch_bytes=1)]
        assert (len(batches), tuples(batches)) == (2, ROWS[1:])
        wanted = source.table("trade", lambda _, days: days.cast("int32").to_numpy() == TUESDAY)
        assert wanted.slices == table.slices[1:]
        append(target, COMPO, ROWS[:1])
        pairs = zip(source.table("trade").slices, table.slices, strict=True)
        assert [new.fingerprint != old.fingerprint for new, old in pairs] == [True, False]
        assert [part.rows for part in source.table("small").slices] == [3]
        with pytest.raises(UsageError, match="trade"):
            source.table("trad")


def test_a_slice_spans_all_that_its_partition_can_hold(server, target, database):
    scheme = Scheme("OLAP", (Level("RANGE", INT, (0, 10)), Level("VALUE", DATE, (0, 106_751))))
    design = TableDesign("t", columns(id="INT", ts="NANOTIMESTAMP"), scheme, partition_columns=("id", "ts"))
    created(target, design, [(1, 5), (2, 2**63 - 1)])
    with closing(open_source(server.url(database), Access())) as source:
        spans = [part.span.cast("int64").to_pylist() for part in source.table("t").slices]
    assert spans == [[0, 86_399_999_999_999], [9_223_286_400 * 10**9, 2**63 - 1]]


def test_a_missing_database_is_no_empty_source(server, database):
    with closing(open_source(server.url(database), Access())) as source, pytest.raises(SourceError):
        source.table_names()
