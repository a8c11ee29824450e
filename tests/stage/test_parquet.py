"""Whatever encoding and codec a column gets, three readers must find what they find in a plain file."""

import duckdb
import numpy as np
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ddbmigrate.connectors.stage import parquet
from ddbmigrate.mappings.design import Scheme, TableDesign
from ddbmigrate.mappings.types import DdbType
from tests.contract.samples import EDGE_VALUES
from tests.contract.tables import columns


def design_of(**types):
    return TableDesign("t", columns(**types), Scheme("OLAP"))


def by_pyarrow(path, design, rows):
    """Write rows with pyarrow's own choices."""
    fields = zip(design.arrow_schema, design.columns, strict=True)
    schema = pa.schema(f.with_type(pa.uuid()) if c.type.name == "UUID" else f for f, c in fields)
    pq.write_table(pa.table(rows.columns, schema=schema), path, store_decimal_as_integer=True)


def check_read_alike(folder, design, *arrays):
    rows = pa.record_batch(list(arrays), schema=design.arrow_schema)
    ours, theirs = folder / "ours.parquet", folder / "theirs.parquet"
    assert parquet.write(ours, design, [rows]) == len(rows)
    by_pyarrow(theirs, design, rows)
    assert pq.ParquetFile(ours).schema.equals(pq.ParquetFile(theirs).schema)
    assert pq.read_schema(ours).equals(pq.read_schema(theirs), check_metadata=True)
    found = pa.Table.from_batches(parquet.read(str(ours), design, design.names), rows.schema)
    for values, expected in zip(found.columns, arrays, strict=True):
        plain = pa.string() if pa.types.is_dictionary(values.type) else values.type
        assert values.cast(plain).combine_chunks().equals(expected.cast(plain))
    with duckdb.connect() as sql:
        assert sql.read_parquet(str(ours)).to_arrow_table() == sql.read_parquet(str(theirs)).to_arrow_table()
    assert polars.read_parquet(ours).equals(polars.read_parquet(theirs))
    assert len(polars.read_parquet([ours, theirs])) == len(pq.read_table([theirs, ours])) == 2 * len(rows)


@pytest.mark.parametrize("count", [0, 1, 40_000])
@pytest.mark.parametrize("nulls", ["none", "some", "all"])
def test_every_type(tmp_path, count, nulls):
    random, arrays = np.random.default_rng(count), []
    for name, edges in EDGE_VALUES.items():
        column_type = DdbType.parse(name)
        empty = [] if column_type.is_array else None
        short = [v for v in edges if v is not None and len(str(v)) < 500 and not (empty == [] and None in v)]
        short = [v[:3] for v in short] if column_type.is_array else short
        drawn = {
            "none": short,
            "some": [*short, empty, *([[None]] if column_type.is_array else [])],
            "all": [empty],
        }[nulls]
        arrays.append(pa.array(drawn, column_type.arrow).take(random.integers(0, len(drawn), count + 3))[3:])
    design = design_of(**{f"c{number}": name for number, name in enumerate(EDGE_VALUES)})
    check_read_alike(tmp_path, design, *arrays)


def test_columns_of_several_pages_of_which_some_hold_only_nulls(tmp_path):
    numbers = np.random.default_rng(1).integers(0, 70_000, 600_000)
    nulls = np.arange(len(numbers)) < 300_000
    names = pa.array(np.arange(70_000)).cast(pa.string())
    symbols = pa.DictionaryArray.from_arrays(pa.array(numbers, pa.int32(), nulls), names)
    lists = pa.ListArray.from_arrays(
        np.append(0, (numbers % 3 * ~nulls).cumsum()), pa.array(np.tile(numbers, 2))
    )
    design = design_of(a="LONG", b="DOUBLE", c="SYMBOL", d="STRING", e="LONG[]")
    arrays = pa.array(numbers, mask=nulls), pa.array(numbers / 7), symbols, symbols.cast(pa.string()), lists
    check_read_alike(tmp_path, design, *arrays)


def test_a_dictionary_that_repeats_a_symbol_or_has_an_unused_null(tmp_path):
    codes = pa.array([0, 2, 3, None, 4] * 100, pa.int32())
    symbols = pa.DictionaryArray.from_arrays(codes, ["a", None, "b", "a", "c"])
    design = design_of(s="SYMBOL")
    rows = parquet.without_spare_symbols(pa.record_batch([symbols], schema=design.arrow_schema))
    parquet.write(tmp_path / "t.parquet", design, [rows])
    assert pq.read_table(tmp_path / "t.parquet")["s"].to_pylist() == ["a", "b", "a", None, "c"] * 100


def test_a_column_is_encoded_or_compressed_only_where_that_pays(tmp_path):
    random = np.random.default_rng(1)
    noise = random.integers(0, 2**62, 50_000)
    arrays = np.sort(noise >> 30), noise, noise % 4 / 2, noise / 7
    arrays += pa.array(["buy", "sell"]).take(noise % 2), pa.array([random.bytes(20) for _ in noise])
    design = design_of(a="LONG", b="LONG", c="DOUBLE", d="DOUBLE", e="STRING", f="BLOB")
    parquet.write(tmp_path / "t.parquet", design, [pa.record_batch(list(arrays), schema=design.arrow_schema)])
    chunks = list(map(pq.read_metadata(tmp_path / "t.parquet").row_group(0).column, range(6)))
    assert ["DELTA_BINARY_PACKED" in chunk.encodings for chunk in chunks] == [True, *[False] * 5]
    assert [chunk.compression for chunk in chunks] == ["SNAPPY", "UNCOMPRESSED"] * 3


def test_usual_columns_of_ticks_take_well_under_their_plain_size(tmp_path):
    random, count = np.random.default_rng(1), 100_000
    times = np.datetime64("2024-01-02", "ns") + np.sort(random.integers(0, 23_400 * 10**9, count))
    prices = random.integers(100, 100_000, count) / 100
    flags = pa.array(["", "F", "T"]).take(random.integers(0, 3, count))
    design = design_of(time="NANOTIMESTAMP", price="DOUBLE", flag="STRING")
    rows = pa.record_batch([times, prices, flags], schema=design.arrow_schema)
    parquet.write(tmp_path / "t.parquet", design, [rows])
    group = pq.read_metadata(tmp_path / "t.parquet").row_group(0)
    for position, values in enumerate(rows.columns):
        assert group.column(position).total_compressed_size < 0.7 * values.nbytes
