"""Flat files and serialized columns, which are read a piece at a time."""

import pickle
import struct
import tracemalloc

import numpy as np
import pytest

from ddbmigrate.mappings.errors import SourceError
from examples.kdb_writer import Dictionary, Enumeration, Vector, Writer, serialize
from tests.kdb.reading import opened, read, read_table

ROWS = 50_000


def keyed_table(root, compress=None):
    """Its symbols and strings fill several pieces, and one of each is larger than a piece."""
    names = [b"name%d" % (n % 9000) for n in range(ROWS)]
    texts = [b"%d" % n * (n % 5) for n in range(ROWS)]
    names[30_001], texts[20_001] = b"s" * 300_000, b"t" * 700_000
    Writer().symbols(root / "sym", [b"even", b"odd"])
    rest = {"name": Vector("symbol", names), "text": texts, "side": Enumeration(np.arange(ROWS) % 2)}
    Writer(compress=compress).flat(root / "t", Dictionary({"id": Vector("long", range(ROWS))}, rest))
    return {"id": list(range(ROWS)), "name": names, "text": texts, "side": ["even", "odd"] * (ROWS // 2)}


@pytest.mark.parametrize(("compress", "batch_bytes"), [(None, 50_000), (None, 1 << 30), ("lz4", 400_000)])
def test_every_row_arrives_whatever_the_batch_size(tmp_path, compress, batch_bytes):
    expected = keyed_table(tmp_path, compress)
    result = read(tmp_path, batch_bytes=batch_bytes)
    assert result.data.to_pydict() == expected
    assert result.table.indexed == ("id",)


def test_a_copy_of_the_source_reads_from_any_row(tmp_path):
    expected, source = keyed_table(tmp_path), opened(tmp_path)
    table = source.table("t")
    copy = pickle.loads(pickle.dumps(source))
    for start in (1, 20_001, 20_002, 30_001, ROWS - 1):
        batch = next(copy.read(table, table.slices[0], list(expected), start))
        assert batch.data.to_pydict() == {name: values[start:] for name, values in expected.items()}


def test_a_file_that_is_written_again_is_outlined_again(tmp_path):
    Writer().flat(tmp_path / "t", {"v": [b"a" * 100] * 5000})
    source = opened(tmp_path)
    assert len(read_table(source, "t")["v"]) == 5000
    Writer().flat(tmp_path / "t", {"v": [b"b" * 70] * 6000})
    assert read_table(source, "t")["v"] == [b"b" * 70] * 6000


def test_the_last_cell_counts_towards_the_type(tmp_path):
    Writer().flat(tmp_path / "t", {"v": [Vector("int", [1] * 100)] * 2000 + [Vector("long", [2**40])]})
    assert read(tmp_path)["v"] == [[1] * 100] * 2000 + [[2**40]]


def test_cells_that_are_lists_of_lists_cross_the_ends_of_pieces(tmp_path):
    Writer().flat(tmp_path / "t", {"v": [[b"%d" % n, b"x" * 999] for n in range(900)]})
    assert read(tmp_path)["v"] == [b'["%d","%s"]' % (n, b"x" * 999) for n in range(900)]


@pytest.mark.parametrize("column", [Vector("symbol", [b"abcdefghij"] * ROWS), [b"abcdefghij"] * ROWS])
def test_a_serialized_column_may_hold_more_than_it_counts(tmp_path, column):
    Writer().symbols(tmp_path / "t/.d", [b"v"])
    body = serialize(column)
    Writer().file(tmp_path / "t/v", [b"\xff\x01", body[:2], struct.pack("<i", 7), body[6:]])
    assert len(read(tmp_path)["v"]) == ROWS
    Writer().file(tmp_path / "t/v", [b"\xff\x01", body[:2], struct.pack("<i", 7), body[6:-1]])
    with pytest.raises(SourceError, match="ends in the middle"):
        read(tmp_path)


def test_rows_add_no_memory(tmp_path):
    def peak(rows):
        count = struct.pack("<i", rows)
        start = serialize({"s": [], "v": []})[:-12]
        columns = [b"\x0b\0", count, b"abc\0" * rows, b"\0\0", count, serialize(b"text") * rows]
        Writer().file(tmp_path / "t", [b"\xff\x01", start, *columns])
        tracemalloc.start()
        try:
            source = opened(tmp_path)
            table = source.table("t")
            batches = source.read(table, table.slices[0], ["s", "v"], batch_bytes=1 << 20)
            assert sum(len(batch.data) for batch in batches) == rows
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(200_000)  # imports and compiles
    assert peak(2_000_000) < 1.2 * peak(200_000)
