"""The self-test's trials of whether calls do what ddbmigrate takes them to."""

import random
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import closing, suppress

import pyarrow as pa

from ddbmigrate.connectors.dolphindb import scripts
from ddbmigrate.connectors.dolphindb.checks import Verdict, expect
from ddbmigrate.connectors.dolphindb.decode import Table
from ddbmigrate.connectors.dolphindb.encode import encode_table
from ddbmigrate.connectors.dolphindb.endpoint import SharedKind
from ddbmigrate.connectors.dolphindb.faults import Refusal
from ddbmigrate.connectors.dolphindb.fence import identify, is_listed
from ddbmigrate.connectors.dolphindb.rows import Rows
from ddbmigrate.connectors.dolphindb.samples import edge_values
from ddbmigrate.connectors.dolphindb.scratch import (
    Scratch,
    append,
    expect_described,
    keyed_design,
    keyed_rows,
    read_back,
)
from ddbmigrate.connectors.dolphindb.target import ServerTarget
from ddbmigrate.connectors.target import Between, Upload
from ddbmigrate.mappings.design import WHOLE_TABLE, Column, Engine, Level, Scheme, Scope, TableDesign
from ddbmigrate.mappings.errors import CountMismatch, MigrateError, StateError
from ddbmigrate.mappings.partitions import level_keys
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.types import DATE, DATEHOUR, DOUBLE, INT, LONG, MONTH, NANOTIMESTAMP, SYMBOL, UUID

_DAY, _MONTH = 19_753, 2024 * 12  # 2024-01-31
_DAY_NS = 86_400 * 10**9
_PRICES = pa.array([1.5, 2.5, 3.5])
_PRICE = Column("price", DOUBLE)


def _sorted_values(batches: Iterable[pa.RecordBatch]) -> list[int]:
    return sorted(n for batch in batches for n in batch.column(0).to_pylist())


def _check_scopes(target: ServerTarget, design: TableDesign, rows: pa.RecordBatch) -> None:
    """The server must put each row in the partition that we predict, at every level."""
    for level, name in enumerate(design.partition_columns):
        keys = level_keys(rows, design, level).to_pylist()
        expected = dict(Counter(Scope(level, key) for key in keys))
        expect(target.counts(design, level), expected, f"rows per partition of {name}")
        for scope, count in expected.items():
            expect(target.count(design, scope), count, f"rows in {scope}")
            found = _sorted_values(target.read(design, scope, ["id"]))
            ids = [n for n, key in zip(rows["id"].to_pylist(), keys, strict=True) if key == scope.key]
            expect(found, ids, f"ids in {scope}")


def partitions(scratch: Scratch) -> Verdict:
    target = scratch.target
    columns = (Column("id", INT), Column("ts", NANOTIMESTAMP), Column("sym", SYMBOL))
    midnight = (_DAY + 1) * _DAY_NS
    values = {"id": [0, 1, 2, 3], "ts": [midnight - 1, midnight] * 2, "sym": ["A", "A", "B", 'C"']}
    schemes = {
        "days": (Level("VALUE", DATE, (_DAY,)), Level("LIST", SYMBOL, lists=(("A", 'C"'), ("B",)))),
        "hours": (Level("VALUE", DATEHOUR, (_DAY * 24 + 23,)), Level("RANGE", SYMBOL, ("A", "B", "D"))),
        "months": (Level("VALUE", MONTH, (_MONTH,)), Level("VALUE", SYMBOL, ("A", "B", 'C"'))),
    }
    for name, levels in schemes.items():
        scheme = Scheme("OLAP", (*levels, Level("RANGE", INT, (0, 2))))
        design = scratch.create(TableDesign(name, columns, scheme, name, ("ts", "sym", "id")))
        for level, key in ((0, int(levels[0].values[0]) + 1), (2, 10)):
            target.add_partitions(design, level, [key])
            design = design.with_values(level, [key])
        expect_described(target, design)
        rows = pa.record_batch(values, schema=design.arrow_schema)
        append(target, design, rows)
        _check_scopes(target, design, rows)
        chosen = scripts.values_terms(design, 0, design.levels[0].values[:1])
        expect(target.server.run(scripts.count(target.path(name), name, chosen)), 2, chosen[0])
        for scope, left in ((Scope(0, levels[0].values[0]), [1, 3]), (Scope(2, 1), [1]), (WHOLE_TABLE, [])):
            target.clear(design, scope)
            expect(read_back(target, design)["id"].to_pylist(), left, f"ids left after clearing {scope}")
    return "ok", "VALUE, RANGE and LIST partitions are added, counted, read and cleared as predicted"


def hash_buckets(scratch: Scratch) -> Verdict:
    for ddb_type in (INT, LONG, DATE, SYMBOL, UUID):
        name, keys = f"hash_{ddb_type}", edge_values(ddb_type).drop_null()
        scheme = Scheme("OLAP", (Level("HASH", ddb_type, buckets=7),))
        columns = (Column("id", INT), Column("k", ddb_type))
        design = scratch.create(TableDesign(name, columns, scheme, name, ("k",)))
        rows = pa.record_batch([pa.array(range(len(keys)), INT.arrow), keys], schema=design.arrow_schema)
        append(scratch.target, design, rows)
        _check_scopes(scratch.target, design, rows)
        buckets = level_keys(rows, design, 0).to_pylist()
        scratch.target.clear(design, Scope(0, buckets[0]))
        left = [n for n, bucket in enumerate(buckets) if bucket != buckets[0]]
        expect(
            read_back(scratch.target, design)["id"].to_pylist(),
            left,
            f"ids left after clearing a {ddb_type} bucket",
        )
    if not scratch.target.server.prunes_buckets:
        return (
            "warning",
            "the server refuses partition() in a query, so buckets are found more slowly by hashBucket()",
        )
    return "ok", "integers, dates, symbols and UUIDs go to the predicted buckets"


def guard(scratch: Scratch) -> Verdict:
    target, design = scratch.target, scratch.create(keyed_design("TSDB", "guarded", _PRICE))
    rows, scope = keyed_rows(design, _PRICES), Scope(1, design.levels[1].values[0])
    expect(target.count(design, scope), 0, "rows in an empty partition")
    expect([append(target, design, rows, scope, before) for before in (0, 3)], [3, 3], "rows stored")
    with suppress(CountMismatch):
        append(target, design, rows, scope, 3)
    expect(target.count(design, scope), 6, "rows after an insert with a wrong count")
    by_bucket = Counter(level_keys(rows, design, 0).to_pylist())
    terms = [*scripts.scope_terms(design, scope), scripts.buckets_term(design, 0, sorted(by_bucket))]
    expect(
        Rows(target.server, target.path(design.database), design, "").count_where(terms),
        6,
        "rows in several buckets",
    )
    return "ok", "identical rows are kept, and a wrong count stops the insert"


def fence(scratch: Scratch) -> Verdict:
    target, design = scratch.target, scratch.create(keyed_design("OLAP", "fenced", _PRICE))
    with closing(target.writer()) as writer:
        ticket = writer.upload(design, WHOLE_TABLE, keyed_rows(design, _PRICES))
        target.fence(ticket)
        with suppress(MigrateError):
            writer.insert(ticket, None)
    expect(target.count(design, WHOLE_TABLE), 0, "rows from a fenced session")
    try:
        target.server.run(scripts.cancel_job("00000000-0000-0000-0000-000000000001"))
    except Refusal as error:
        return "ok", f"a fenced session can no longer write; on cancelling no job, {error.problem}"
    return "ok", "a fenced session can no longer write"


def merging(engine: Engine, scratch: Scratch) -> Verdict:
    target, design = scratch.target, keyed_design(engine, "merged", _PRICE)
    if engine == "TSDB":
        design = replace(design, keep_duplicates="LAST", sort_key_buckets=(5,), compression={"ts": "delta"})
    expect_described(target, scratch.create(design))
    append(target, design, keyed_rows(design, _PRICES))
    reported = append(target, design, keyed_rows(design, pa.array([7.0, 8.0])))
    expect(target.count(design, WHOLE_TABLE), 3, "rows after merging")
    expect(read_back(target, design)["price"].to_pylist(), [7.0, 8.0, 3.5], "prices after merging")
    return "ok", f"the newest row wins; 2 merged rows count as {reported} stored"


def merging_by_one_column(scratch: Scratch) -> Verdict:
    """This is the layout of a keyed table on a server without PKEY."""
    design = keyed_design("TSDB", "mapped", _PRICE)
    design = replace(design, sort_columns=("id",), keep_duplicates="LAST", sort_key_buckets=(3,))
    target, prices = scratch.target, [float(n) for n in range(40)]
    scratch.create(design)
    append(target, design, keyed_rows(design, pa.array(prices)))
    append(target, design, keyed_rows(design, pa.array([-1.0])))
    expect(read_back(target, design)["price"].to_pylist(), [-1.0, *prices[1:]], "prices after merging")
    return "ok", "keys that hashBucket maps together stay apart"


def deleting(engine: Engine, scratch: Scratch) -> Verdict:
    target, design = scratch.target, scratch.create(keyed_design(engine, "deleted", Column("sym", SYMBOL)))
    rows = keyed_rows(design, pa.array(["A", None, "B", "A"], SYMBOL.arrow))
    append(target, design, rows)
    keys = rows.select(["id", "sym"])[:2]
    for match, ids in ((keys, [0, 1]), (keys[:1], [0]), (Between("id", 2), [2, 3])):
        expect(_sorted_values(target.find(design, WHOLE_TABLE, match, ["id"])), ids, "ids found")
    target.delete(design, WHOLE_TABLE, keys)
    expect(read_back(target, design)["id"].to_pylist(), [2, 3], "ids left after deleting")
    expect(target.count(design, WHOLE_TABLE), 2, "rows after deleting")
    append(target, design, rows[:1])
    expect(read_back(target, design)["id"].to_pylist(), [0, 2, 3], "ids after a deleted key is written again")
    return "ok", "rows are found and deleted by uploaded keys, NULL included"


def _widen(target: ServerTarget, design: TableDesign) -> TableDesign:
    added = Column("extra", LONG)
    target.add_columns(design, [added])
    design = replace(design, columns=(*design.columns, added))
    expect(read_back(target, design)["extra"].to_pylist(), [None] * 3, "an added column")
    return design


def _change(target: ServerTarget, design: TableDesign, new_name: str) -> None:
    append(target, design, keyed_rows(design, _PRICES), WHOLE_TABLE, 0)
    expect_described(target, design)
    expect(("", design.name) in target.list_tables(), True, "the table is listed")
    design = _widen(target, design)
    if design.scheme.engine != "STREAM":
        target.rename(design, new_name)
        design = replace(design, name=new_name)
        expect(target.count(design, WHOLE_TABLE), 3, "rows after renaming")
        target.clear(design, WHOLE_TABLE)
        expect(target.count(design, WHOLE_TABLE), 0, "rows after clearing")
    target.drop(design)
    expect(target.describe(design.database, design.name), None, "a dropped table")


def _dimension_table() -> TableDesign:
    commented = replace(_PRICE, comment='a "quoted" \\ 价格')
    return replace(keyed_design("OLAP", "small", commented), database="", partition_columns=())


def table_changes(scratch: Scratch) -> Verdict:
    _change(scratch.target, scratch.create(_dimension_table()), "renamed")
    return "ok", "a dimension table is created, commented, widened, renamed, cleared and dropped"


def many_tables(scratch: Scratch) -> Verdict:
    target, first = scratch.target, scratch.create(replace(_dimension_table(), name="bundled"))
    designs = [replace(first, name=f"bundled{number}") for number in range(3)]
    places = [(design.database, design.name) for design in (first, *designs)]
    expect(list(map(bool, target.describe_each(places))), [True, False, False, False], "tables that exist")
    target.create(*designs)
    expect([each and each.names for each in target.describe_each(places)], [first.names] * 4, "their columns")
    uploads = [Upload(each, WHOLE_TABLE, keyed_rows(each, _PRICES[n:])) for n, each in enumerate(designs)]
    with closing(target.writer()) as writer:
        with suppress(CountMismatch):
            writer.insert_each(writer.upload_each(uploads), [0, 0, 1])
        expect(target.count_each(designs), [0, 0, 0], "rows after a guard that failed")
        expect(writer.insert_each(writer.upload_each(uploads), [0, 0, 0]), [3, 2, 1], "rows stored")
    expect(target.count_each(designs), [3, 2, 1], "rows counted")
    return "ok", "several tables are looked up, created, written and counted in one request each"


def overwriting(engine: Engine, scratch: Scratch) -> Verdict:
    """Make the removals that an overwrite needs, on a table whose first level is time where it can be."""
    target, design = scratch.target, keyed_design(engine, "overwritten", _PRICE)
    if engine != "IOTDB":
        scheme = replace(design.scheme, levels=design.levels[::-1])
        design = replace(
            design, scheme=scheme, partition_columns=("ts", "id"), database=f"{engine.lower()}_by_day"
        )
    rows, day = keyed_rows(scratch.create(design), _PRICES), design.partition_columns.index("ts")
    for scope, left in ((Scope(1 - day, 0), 1), (Scope(day, design.levels[day].values[0]), 0)):
        target.clear(design, WHOLE_TABLE)
        append(target, design, rows, WHOLE_TABLE, 0)
        target.clear(design, scope)
        expect(target.count(design, WHOLE_TABLE), left, f"rows after clearing {scope}")
    append(target, design, rows, WHOLE_TABLE, 0)
    target.rename(design, "swapped")
    design = replace(design, name="swapped")
    expect(target.count(design, WHOLE_TABLE), 3, "rows after renaming")
    target.drop(design)
    expect(target.describe(design.database, design.name), None, "a dropped table")
    return "ok", "a bucket, a day and the table are cleared, and the table is renamed and dropped"


def widening_pkey(scratch: Scratch) -> Verdict:
    target, design = scratch.target, scratch.create(keyed_design("PKEY", "widened", _PRICE))
    append(target, design, keyed_rows(design, _PRICES))
    _widen(target, design)
    return "ok", "a PKEY table gains a column"


def reserved_names(scratch: Scratch) -> Verdict:
    names = ("e", "DATE", "VALUE", "INDEX", "end", "class", "last")
    design = keyed_design("TSDB", "reserved", *(Column(name, INT, "a comment") for name in names))
    target = scratch.target
    design = scratch.create(replace(design, compression=dict.fromkeys(names, "delta")))
    rows = keyed_rows(design, *(pa.array([n, n + 10], INT.arrow) for n in range(len(names))))
    append(target, design, rows)
    for number, name in enumerate(names):
        found = target.find(design, WHOLE_TABLE, Between(name, 10), [name])
        expect(_sorted_values(found), [number + 10], f"column {name}")
    return "ok", f"columns named {', '.join(names)} are read and compared as columns"


def records(engine: Engine, scratch: Scratch) -> Verdict:
    target, design = scratch.target, scratch.create(keyed_design(engine, "recorded", _PRICE))
    database, large = design.database, random.Random(0).randbytes(200_000)
    expect(target.record_numbers(database), {}, "the records of a new database")
    for records in ({"a": (1, b"old"), "b": (1, b"kept")}, {"a": (2, large)}, {"a": (2, large)}):
        target.write_records(database, records)
    found = target.read_records(database, ["a", "b"])
    expect(found == {"a": (2, large), "b": (1, b"kept")}, True, "records come back whole")
    target.drop_records(database, ["b"])
    expect(target.record_numbers(database), {"a": 2}, "the records after dropping one")
    return "ok", f"records are stored in {scripts.RECORDS}, read, replaced and dropped"


def locks(scratch: Scratch) -> Verdict:
    def is_free() -> bool:
        with suppress(StateError):
            scratch.target.lock(["LOCKED"], "the self-test's second run").release()
            return True
        return False

    held = scratch.target.lock(["locked"], "the self-test")
    try:
        expect(is_free(), False, "a locked table is free")
    finally:
        held.release()
    expect(is_free(), True, "a released table is free")
    with closing(scratch.target.server.connect()) as connection:
        ended = identify(connection)
    with scratch.target.server.borrow() as connection, suppress(Refusal):
        for _ in range(20):
            if not is_listed(connection, ended):
                return "ok", "a lock keeps a second run out, and ends with its session"
            time.sleep(0.1)
    return "warning", "a lock keeps a second run out; a killed run's lasts for half a minute or more"


def shared_table(kind: SharedKind, scratch: Scratch) -> Verdict:
    target = scratch.open(shared_kind=kind)
    design = TableDesign(f"{scratch.name}_{kind}", keyed_design("OLAP", "", _PRICE).columns, Scheme(kind))
    renamed = replace(design, name=f"{design.name}_2", primary_key=("id",) if kind == "STREAM" else ())
    scratch.note_shared(renamed)
    _change(target, scratch.create(design, target), renamed.name)
    if renamed.primary_key:
        expect_described(target, scratch.create(renamed, target))
    return "ok", "a shared table is created, written, read and dropped"


def catalog(scratch: Scratch) -> Verdict:
    design = scratch.create(_dimension_table(), scratch.open(catalog=scratch.name))
    _change(scratch.open(catalog=scratch.name), design, "renamed")
    return "ok", "a catalog and a schema are created, and lead to their database"


def variables(scratch: Scratch) -> Verdict:
    with scratch.target.server.borrow() as connection:
        connection.upload(scripts.BATCH, encode_table(pa.record_batch({"price": _PRICES}), [DOUBLE]))
        connection.ask(scripts.BATCH, Table)
        held = connection.ask(scripts.VARIABLES, Table).records()
    expect([each.get("name") for each in held if not each.get("shared")], [], "variables after a script")
    return "ok", "the server drops an upload once it has been used"
