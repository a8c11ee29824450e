"""Batches that are large enough for the quick ways of numbering, counting and sorting their rows."""

import numpy as np
import pyarrow as pa

import ddbmigrate
from examples.kdb_writer import Enumeration, Vector, Writer

ROWS = 70_001


def test_narrow_columns_stay_with_their_rows_when_these_are_sorted_by_partition(on_stage):
    ids = np.arange(ROWS)
    columns = {"id": ids, "kind": ids * 7 % 5, "flag": ids % 3 == 0, "tiny": (ids % 101).astype(np.int8)}
    rows = pa.table(columns | {"short": (ids % 30_000).astype(np.int16)})
    ddbmigrate.load(rows, on_stage.address, as_name="t", partition_by="HASH:kind:5")
    assert on_stage.rows("t").select(rows.column_names).sort_by("id").equals(rows)


def test_a_day_that_is_sorted_by_symbol_is_numbered_and_counted_right(on_stage, tmp_path):
    writer, codes = Writer(), [0] * 50_000 + [2] * 20_000 + [0]
    writer.symbols(tmp_path / "hdb/sym", [b"A", b"unused", b"C"])
    columns = {"sym": Enumeration(codes), "size": Vector("long", range(ROWS))}
    writer.splayed(tmp_path / "hdb/2024.01.02/trade", {**columns, "time": Vector("timespan", [1] * ROWS)})
    (table,) = ddbmigrate.audit(tmp_path / "hdb").tables
    assert [column.distinct for column in table.columns if column.name == "sym"] == [2]
    ddbmigrate.load(tmp_path / "hdb", on_stage.address, engine="TSDB", sort_columns="sym,time")
    loaded = on_stage.rows("trade")
    assert loaded["source_row"].to_pylist() == loaded["size"].to_pylist()
    assert sorted(loaded["size"].to_pylist()) == list(range(ROWS))
