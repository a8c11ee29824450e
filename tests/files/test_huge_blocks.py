"""A huge Arrow record batch or ORC stripe is read a part at a time."""

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import orc

import ddbmigrate
from ddbmigrate.connectors.threads import limited_to
from ddbmigrate.mappings.errors import SourceError
from tests.files.reading import opened

ROWS = 1_200_000
WRITERS = {
    "file.arrow": (pa.ipc.new_file, None),
    "lz4.arrow": (pa.ipc.new_file, "lz4"),
    "stream.arrows": (pa.ipc.new_stream, None),
}


@pytest.fixture(scope="module")
def rows():
    numbers = np.arange(ROWS)
    text = pa.array(numbers, mask=numbers % 7 == 0).cast(pa.string())
    columns = {
        "text": text,
        "flag": numbers % 3 == 0,
        "list": pa.ListArray.from_arrays(np.arange(ROWS + 1, dtype=np.int32), numbers),
        "view": text.cast(pa.string_view()),
        "sym": pa.DictionaryArray.from_arrays((numbers % 2).astype(np.int32), ["a", "b"]),
    }
    return pa.table(columns | {f"n{column}": numbers + column for column in range(14)})


def written(path, rows):
    """Write the rows as one block, and return those that the format can hold."""
    if path.suffix == ".orc":
        orc.write_table(rows := rows.drop_columns(["view", "sym"]), path, stripe_size=1 << 30)
    else:
        new, codec = WRITERS[path.name]
        with new(path, rows.schema, options=pa.ipc.IpcWriteOptions(compression=codec)) as writer:
            writer.write_table(rows)
    return rows


@pytest.mark.parametrize("name", [*WRITERS, "stripe.orc"])
def test_a_huge_block_arrives_without_being_held_whole(tmp_path, rows, name):
    rows = written(path := tmp_path / name, rows)
    names, before, most, seen = rows.column_names[::-1], pa.total_allocated_bytes(), 0, 1001
    with limited_to(1), opened(path) as source:
        table = source.table(path.stem)
        for batch in source.read(table, table.slices[0], names, seen, 4 << 20):
            most = max(most, pa.total_allocated_bytes() - before)
            assert batch.data.equals(rows.select(names).slice(seen, len(batch.data)).to_batches()[0])
            seen += len(batch.data)
    assert seen == ROWS
    assert most < 40 << 20


@pytest.mark.parametrize("offset", [-5, 2**31 - 1])
def test_a_damaged_offset_in_a_huge_record_batch_stops_the_run(tmp_path, rows, offset):
    written(path := tmp_path / "file.arrow", rows)
    with path.open("r+b") as file:
        start = file.read(1 << 20).index(rows["text"].chunk(0).buffers()[1][:64])
        file.seek(start + 4 * 1000)
        file.write(np.full(ROWS // 2, offset, np.int32).tobytes())
    with pytest.raises(SourceError, match="damaged"):
        ddbmigrate.load(path, tmp_path / "stage", jobs=1)


def test_a_huge_record_batch_that_is_cut_off_meanwhile_stops_the_run(tmp_path, rows):
    written(path := tmp_path / "file.arrow", rows)
    with limited_to(1), opened(path) as source:
        table = source.table(path.stem)
        next(batches := source.read(table, table.slices[0], rows.column_names, 0, 4 << 20))
        path.write_bytes(b"")
        with pytest.raises(SourceError, match="changed during the run"):
            list(batches)
