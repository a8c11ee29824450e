"""Proposed layouts beside those of the vendor's page on partitioned storage, and warnings about bad ones."""

import datetime as dt
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

import ddbmigrate
from ddbmigrate.connectors.access import Access
from ddbmigrate.connectors.registry import open_source
from ddbmigrate.planning import shape
from examples.make_hdb import make_hdb
from tests.commands.test_plan import layout_of

PRICES = ("open", "high", "low", "close")


@pytest.fixture
def scaled(monkeypatch):
    """Sizes are a thousandth of the real ones, so that five stocks stand for the page's 5,000."""
    sizes = {name: (least // 1000, most // 1000) for name, (least, most) in shape.PARTITION_BYTES.items()}
    monkeypatch.setattr(shape, "PARTITION_BYTES", sizes)
    monkeypatch.setattr(shape, "MAX_DIMENSION_ROWS", 200)


def market(days, per_day, stocks, *numbers, start="2018-01-01", factors=0):
    """One row for each trading day, moment of its four hours, stock and factor."""
    dates = np.busday_offset(start, np.arange(days), roll="forward").astype("M8[ms]")
    times = (dates[:, None] + 34_200_000 + np.arange(per_day) * (14_400_000 // per_day)).ravel()
    time, stock, factor = np.indices((len(times), stocks, factors or 1)).reshape(3, -1)
    columns = {"tradetime": times[time], "securityid": pa.array([f"S{n}" for n in range(stocks)]).take(stock)}
    if factors:
        columns["factorname"] = pa.array([f"f{n}" for n in range(factors)]).take(factor)
    return pa.table(columns | dict.fromkeys(numbers, np.arange(len(time)) / 4))


def warnings_of(source, target=None, **options):
    (table,) = ddbmigrate.plan(source, target, **options).tables
    return [note for note in table.plan.notes if note.startswith("layout:")]


@pytest.mark.parametrize(
    ("rows", "engine", "partition"),
    [
        ((2, 4000, 25, "price", "qty"), "TSDB", "VALUE(DATE) on tradetime, HASH(SYMBOL"),
        ((2, 480, 50, *PRICES, "bidprice1", "offerprice1"), "TSDB", "VALUE(DATE) on tradetime, HASH(SYMBOL"),
        ((60, 240, 5, *PRICES, "volume"), "OLAP", "VALUE(DATE) on tradetime"),
        ((1500, 1, 5, *PRICES, "volume"), "OLAP", "RANGE(YEAR) on tradetime"),
        ((100, 1, 5, *PRICES, "volume"), "OLAP", "RANGE(YEAR) on tradetime"),
    ],
    ids=["ticks", "snapshots", "minute bars", "daily bars", "a few daily bars"],
)
def test_market_data_is_laid_out_as_the_vendor_does(scaled, rows, engine, partition):
    layout = layout_of(market(*rows))
    assert layout["engine"] == engine
    assert layout["partition"].startswith(partition)
    assert layout.get("sort_columns") == ("securityid, tradetime" if engine == "TSDB" else None)
    assert "tradetime delta" in layout["compression"]


@pytest.mark.parametrize(
    ("days", "per_day", "span"),
    [
        (500, 1, "RANGE(YEAR)"),
        (300, 8, "RANGE(YEAR)"),
        (100, 24, "VALUE(MONTH)"),
        (45, 240, "VALUE(DATE)"),
        (2, 4800, "VALUE(DATE)"),
        (2, 14_400, "VALUE(DATEHOUR)"),
    ],
    ids=["daily", "30 minutes", "10 minutes", "a minute", "3 seconds", "a second"],
)
def test_factors_go_by_time_and_factor(scaled, days, per_day, span):
    layout = layout_of(market(days, per_day, 5, "value", factors=2))
    assert layout["partition"] == f"{span} on tradetime, VALUE(SYMBOL) on factorname"
    assert (layout["engine"], layout["sort_columns"]) == ("TSDB", "securityid, tradetime")


def test_many_stocks_with_few_rows_each_get_a_mapping():
    assert layout_of(market(40, 1, 3000, "value", factors=2))["sort_key_buckets"] == "499"
    assert layout_of(market(1, 316, 1900, "price"))["sort_key_buckets"] == "499"
    assert "sort_key_buckets" not in layout_of(market(1, 316, 900, "price"))


@pytest.mark.parametrize("level", ["YEAR", "HOUR"])
def test_years_and_hours_load_grow_verify_and_are_a_source(destination, tmp_path, level):
    folder, plan = tmp_path / "bars", tmp_path / "plan.yaml"
    folder.mkdir()
    pq.write_table(market(3, 4, 2, *PRICES, start="2023-12-28"), folder / "old.parquet")
    ddbmigrate.plan(folder, destination.address, partition_by=[f"{level}:tradetime"], output=plan)
    assert "bounds" not in plan.read_text()
    document = yaml.safe_load(plan.read_text()) | {"target": destination.address}
    plan.write_text(yaml.safe_dump(document))
    ddbmigrate.sync(plan)
    pq.write_table(market(1, 4, 2, *PRICES, start="2031-06-02"), folder / "new.parquet")
    ddbmigrate.sync(plan, settle=0)
    assert destination.rows("bars").num_rows == 32
    assert ddbmigrate.verify(plan).equal
    with closing(open_source(destination.address, Access())) as source:
        sizes = [each.rows for each in source.table("bars").slices]
    assert sizes == ([16, 8, 8] if level == "YEAR" else [2] * 16)


def test_a_unique_column_never_leads_the_sort_columns(on_server):
    ids = np.arange(5000)
    ddbmigrate.load({"ticks": market(3, 70_000, 1, "price")}, on_server.address)
    books = pa.ListArray.from_arrays(np.arange(5001), np.ones(5000))
    small = {
        "plain": pa.table({"code": ids}),
        "kinds": pa.table({"code": ids, "kind": ids % 7}),
        "books": pa.table({"code": ids, "book": books}),
    }
    ddbmigrate.load(small, on_server.address)
    plain, kinds, books = map(on_server.design, small)
    assert (plain["engine"], plain["kind"]) == ("OLAP", "dimension")
    assert (on_server.database_of("kinds"), kinds["sort_columns"]) == ("db", ["kind"])
    assert (books["kind"], books["key_mapping"]) == ("partitioned", ["hashBucket{, 499}"])


def test_a_keyed_table_on_an_old_server_is_partitioned_so_that_its_keys_are_mapped(on_server):
    on_server.server.configure(version="2.00.16")
    ddbmigrate.load({"t": pa.table({"id": np.arange(5000)})}, on_server.address, primary_key="id")
    design = on_server.design("t")
    assert (design["keep_duplicates"], design["key_mapping"]) == ("LAST", ["hashBucket{, 499}"])


def test_a_small_table_leaves_a_large_neighbours_scheme_unless_the_database_was_made_for_it(
    on_server, tmp_path
):
    make_hdb(tmp_path / "hdb", 3000, 30, None, ["trade"])
    on_server.server.run(
        'a=database("",VALUE,[2024.01.01]); b=database("",HASH,[SYMBOL,25]); '
        'database("dfs://db",COMPO,[a,b],engine="TSDB"); true'
    )
    for name, database in (("first", "db"), ("second", "db_date")):
        ddbmigrate.load(tmp_path / "hdb", on_server.address, table="trade", as_name=name)
        assert on_server.database_of(name) == database


def test_a_table_that_grows_is_no_dimension_table(on_server, tmp_path):
    today = str(dt.datetime.now(dt.UTC).date() - dt.timedelta(4))
    assert layout_of(market(1, 10, 2, "price", start=today))["partition"] == "VALUE(MONTH) on tradetime"
    assert layout_of(market(1, 10, 2, "price"))["partition"] == "none"
    pq.write_table(pa.table({"id": [1, 2], "x": [1.5, None]}), tmp_path / "t.parquet")
    ddbmigrate.sync(tmp_path / "t.parquet", on_server.address, primary_key="id", settle=0)
    assert on_server.design("t")["partition_columns"] == ["id"]


def test_partitions_fit_the_servers_memory(on_server):
    ticks = market(1, 10_000, 50, "price")  # 10 MB
    on_server.server.configure(config={"maxMemSize": "0.125", "workerNum": "4"})  # 4 MB for a partition
    ddbmigrate.load({"t": ticks}, on_server.address)
    assert max(on_server.design("t")["partitions"].values()) * 20 <= 4 << 20


@pytest.mark.parametrize(
    ("options", "warning"),
    [
        ({"partition_by": ["none"]}, "a dimension table is read whole"),
        ({"partition_by": ["DATE:tradetime", "securityid"]}, "about 1,000 partitions have up to"),
        ({"partition_by": ["MONTH:tradetime"], "sort_columns": ["id"]}, None),
        ({"partition_by": ["none"], "sort_columns": ["id"]}, "sort keys"),
        ({"partition_by": ["name"]}, "'BRK.B' and 'BRKB' would share a folder"),
        ({}, None),
    ],
)
def test_plan_warns_of_a_layout_that_breaks_a_limit(options, warning):
    rows = market(10, 240, 100, "price")
    ids = np.arange(rows.num_rows)
    rows = rows.append_column("id", [ids]).append_column("name", pa.array(["BRK.B", "BRKB"]).take(ids % 2))
    found = warnings_of(rows, **options)
    assert any(warning in each for each in found) if warning else found == []


def test_plan_warns_of_a_partition_that_is_too_large(scaled):
    assert (
        "Add a HASH level" in warnings_of(market(20, 1000, 5, "price"), partition_by=["MONTH:tradetime"])[0]
    )


def test_a_stage_encodes_one_partition_on_several_threads_and_keeps_its_order(on_stage):
    numbers = np.arange(13_000_000)  # three batches
    ddbmigrate.load({"t": pa.table({"n": numbers})}, on_stage.address, partition_by=["none"], jobs=3)
    assert len(list(on_stage.folder.glob("t/*.parquet"))) > 1
    assert np.array_equal(on_stage.rows("t")["n"], numbers)


def test_a_column_of_documents_is_no_hash_key(scaled):
    numbers = np.arange(3000)
    rows = {"time": np.datetime64("2024-01-02", "s") + numbers, "body": [f"{n:02000}" for n in numbers]}
    assert "HASH" not in layout_of(pa.table(rows))["partition"]
    partition = layout_of(pa.table(rows | {"serial": numbers}))["partition"]
    assert "HASH" in partition and "serial" in partition
