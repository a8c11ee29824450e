import gzip
import os
import pickle
import struct
import tracemalloc
from decimal import Decimal

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather, orc

from ddbmigrate.mappings.errors import SourceError, UsageError
from tests.files.reading import opened, read, read_all, write

TABLE = pa.table({"n": range(3000), "s": ["a", "b", None] * 1000})


def write_stream(table, path):
    with pa.ipc.new_stream(str(path), table.schema) as writer:
        writer.write_table(table, 700)


WRITERS = {
    "parquet": lambda table, path: pq.write_table(table, path, row_group_size=700),
    "orc": lambda table, path: orc.write_table(table, path, stripe_size=1024, batch_size=700),
    "feather": lambda table, path: feather.write_feather(table, path, chunksize=700),
    "arrows": write_stream,
}


@pytest.mark.parametrize("extension", WRITERS)
def test_columnar_files(tmp_path, load, extension):
    path = tmp_path / f"t.{extension}"
    WRITERS[extension](TABLE, path)
    assert read(path).values == TABLE.to_pydict()
    assert read(path, rows="699:702", columns="B,A").values == {"s": ["a", "b", None], "n": [699, 700, 701]}
    assert load(path.read_bytes(), "no_extension").values == TABLE.to_pydict()
    assert load(gzip.compress(path.read_bytes()), f"t.{extension}.gz").values == TABLE.to_pydict()
    with opened(path) as source:
        table = source.table("t")
        assert table.column("s").may_be_symbol
        batches = source.read(table, table.slices[0], ["n"], start=1500, batch_bytes=1000)
        assert [n for batch in batches for n in batch.data["n"].to_pylist()] == list(range(1500, 3000))
        WRITERS[extension](TABLE.slice(1), path)
        with pytest.raises(SourceError, match="changed during the run"):
            list(source.read(table, table.slices[0], ["n"]))
    with pytest.raises(SourceError, match="cut off"):
        load(path.read_bytes()[:-100], f"t.{extension}")


def test_row_groups(tmp_path):
    WRITERS["parquet"](TABLE, tmp_path / "t.parquet")
    assert read(tmp_path / "t.parquet", row_groups="1:3").values["n"] == list(range(700, 2100))


def test_parquet_statistics_spare_a_scan_only_where_they_rule_out_the_null_marker(tmp_path):
    pq.write_table(pa.table({"safe": [1, 2], "lowest": [1, -(2**63)]}), tmp_path / "t.parquet")
    assert [bool(column.rule.wider) for column in read(tmp_path / "t.parquet").table.columns] == [False, True]


def test_files_of_different_types_merge_without_loss(tmp_path):
    first = {
        "n": pa.array([1], pa.int32()),
        "k": [7],
        "d": [Decimal("0.12345678901234567891")],
        "gone": [True],
    }
    pq.write_table(pa.table(first), tmp_path / "1.parquet")
    pq.write_table(pa.table({"K": ["x"], "n": [2.5], "d": [0.5]}), tmp_path / "2.parquet")
    result = read(tmp_path)
    assert result.values == {
        "n": [1.0, 2.5],
        "k": ["7", "x"],
        "d": ["0.12345678901234567891", "0.5"],
        "gone": [True, None],
    }
    assert "2.parquet: no column gone" in result.notes
    pq.write_table(pa.table({"n": [2**53 + 1]}), tmp_path / "3.parquet")
    with pytest.raises(SourceError, match=r"3\.parquet, column n"):
        read(tmp_path)


def test_partition_folders_give_their_column(tmp_path):
    table = pa.table({"v": [1, 2, 3], "code": ["001", "a/b", None], "year": [2023, 2024, 2024]})
    pq.write_to_dataset(table, tmp_path, ["year", "code"])
    assert read(tmp_path).data.sort_by("v").to_pydict() == table.to_pydict()


def test_binary_records(load):
    content = (
        b"HEAD"
        + struct.pack(">i2xd8s2h", 7, 1.5, b"AB\0junk", 1, 2)
        + struct.pack(">i2xd8s2h", -8, 2.5, b"12345678", 3, 4)
    )
    options = {"layout": "id:int32, pad[2], float64, sym:char[8], v:int16[2]", "byte_order": "big"}
    assert load(content, "t.bin", skip_bytes=4, **options).values == {
        "id": [7, -8],
        "f1": [1.5, 2.5],
        "sym": ["AB", "12345678"],
        "v": [[1, 2], [3, 4]],
    }
    with pytest.raises(SourceError, match="26-byte records"):
        load(content, "t.bin", **options)
    with pytest.raises(UsageError, match="need a layout"):
        load(content, "t.bin", format="binary")
    with pytest.raises(UsageError, match="'a:int' is not a field"):
        load(content, "t.bin", layout="a:int")


def test_hdf5_datasets(tmp_path):
    path = tmp_path / "t.h5"
    with h5py.File(path, "w") as file:
        file["g/ticks"] = np.array(
            [(1, "甲".encode(), (2.5,))], [("n", ">i4"), ("s", "S4"), ("q", [("bid", "f8")])]
        )
        file["matrix"] = np.arange(40).reshape(20, 2)
        file["words"] = ["a", "bc"]
        file["scalar"] = 1
    tables = read_all(path)
    assert list(tables) == ["g_ticks", "matrix", "words"]
    assert tables["g_ticks"].values == {"n": [1], "s": ["甲"], "q.bid": [2.5]}
    assert tables["words"].values == {"f0": ["a", "bc"]}
    assert "single value" in tables["words"].notes
    assert read(path, dataset="/matrix", rows="10:12").values == {"f0": [20, 22], "f1": [21, 23]}
    with pytest.raises(UsageError, match="Did you mean 'matrix'"):
        read(path, dataset="matrx")


def test_hdf5_booleans_as_pytables_stores_them(tmp_path):
    with h5py.File(tmp_path / "t.h5", "w") as file:
        dataset = h5py.h5d.create(file.id, b"flags", h5py.h5t.STD_B8LE, h5py.h5s.create_simple((3,)))
        dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, np.array([1, 0, 1], np.uint8), h5py.h5t.STD_B8LE)
    assert read(tmp_path / "t.h5", rows="1:").values == {"f0": [0, 1]}


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def write_series(path, cells):
    with h5py.File(path, "w") as file:
        group = file.create_group("s")
        group.attrs["pandas_type"] = np.bytes_("series")
        group["index"] = np.arange(len(cells))
        values = group.create_dataset("values", (1,), h5py.vlen_dtype(np.uint8))
        values[0] = np.frombuffer(pickle.dumps(np.array(cells, object)), np.uint8)
    return path


def test_pickled_text_is_read_and_pickled_code_is_not_run(tmp_path):
    assert read(write_series(tmp_path / "t.h5", ["é", np.nan])).values == {
        "index": [0, 1],
        "value": ["é", None],
    }
    with pytest.raises(SourceError, match="pickled Python objects"):
        read(write_series(tmp_path / "t.h5", [MakesFolder(tmp_path / "ran")]))
    assert not (tmp_path / "ran").exists()


def test_a_pickle_is_decoded_once_however_many_workers_read_it(tmp_path):
    assert read(write_series(tmp_path / "t.h5", ["a", "b"])).table.slices[0].seams == (0,)


def test_the_index_of_a_fixed_frame_is_read_by_range(tmp_path):
    rows = 1_000_000
    with h5py.File(tmp_path / "t.h5", "w") as file:
        file.create_group("s").attrs["pandas_type"] = np.bytes_("series")
        file["s/index"], file["s/values"] = np.arange(rows) + 5, np.arange(rows) / 2
    read(tmp_path / "t.h5", rows="0:1")  # imports take memory too
    tracemalloc.start()
    try:
        with opened(tmp_path / "t.h5") as source:
            table = source.table("t")
            (last,) = source.read(table, table.slices[0], ["index", "value"], start=rows - 1)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert last.data.to_pylist() == [{"index": 1_000_004, "value": 499_999.5}]
    assert peak < 4 * rows


def test_a_frame_under_another_frames_key_is_a_table_too(tmp_path):
    with h5py.File(tmp_path / "t.h5", "w") as file:
        for number, key in enumerate(["ticks", "ticks/y2024", "ticks/meta/sym/meta"]):
            file.create_group(key).attrs["pandas_type"] = np.bytes_("series")
            file[f"{key}/index"], file[f"{key}/values"] = [0], [number]
    tables = read_all(tmp_path / "t.h5")
    assert {name: table.values["value"] for name, table in tables.items()} == {
        "ticks": [0],
        "ticks_y2024": [1],
    }


def test_an_empty_frame_with_index_levels(tmp_path):
    with h5py.File(tmp_path / "t.h5", "w") as file:
        group = file.create_group("s")
        group.attrs.update(pandas_type=np.bytes_("series"), index_variety=np.bytes_("multi"), index_nlevels=1)
        group["index_level0"] = [7, 8]
        for name in ("index_label0", "values"):
            group.create_dataset(name, data=[0.0]).attrs["shape"] = np.bytes_(pickle.dumps((0,), 0))
    assert read(tmp_path / "t.h5").values == {"level_0": [], "value": []}


def test_a_table_indexed_by_python_dates_is_not_called_damaged(tmp_path):
    record = h5py.h5t.create(h5py.h5t.COMPOUND, 4)
    record.insert(b"index", 0, h5py.h5t.UNIX_D32LE)
    with h5py.File(tmp_path / "t.h5", "w") as file:
        group = file.create_group("t")
        group.attrs["pandas_type"] = np.bytes_("frame_table")
        h5py.h5d.create(group.id, b"table", record, h5py.h5s.create_simple((1,)))
        group["table"].attrs["index_kind"] = np.bytes_("date")
    with pytest.raises(SourceError, match=r"(?s)Python dates.*to_datetime"):
        read(tmp_path / "t.h5")


@pytest.mark.parametrize("extension", ["h5", "xlsx", "dbf", "bson", "zip", "pkl"])
def test_bytes_of_another_kind_are_refused(tmp_path, extension):
    with pytest.raises(SourceError, match=f"t.{extension}"):
        read(write(tmp_path / f"t.{extension}", pickle.dumps(list(range(300)))))


@pytest.mark.parametrize(
    ("padding", "stored"), [(h5py.h5t.STR_NULLTERM, b"ab\0x"), (h5py.h5t.STR_SPACEPAD, b"ab  ")]
)
@pytest.mark.parametrize("precision", [16, 12])
def test_hdf5_records_whose_members_need_converting_or_not(tmp_path, padding, stored, precision):
    text, number = h5py.h5t.C_S1.copy(), h5py.h5t.STD_I16BE.copy()
    text.set_size(4)
    text.set_strpad(padding)
    number.set_precision(precision)
    record = h5py.h5t.create(h5py.h5t.COMPOUND, 8)
    record.insert(b"text", 0, text)
    record.insert(b"number", 6, number)
    row = stored + b"??" + (-2 % 2**precision).to_bytes(2, "big")
    with h5py.File(tmp_path / "t.h5", "w") as file:
        dataset = h5py.h5d.create(file.id, b"t", record, h5py.h5s.create_simple((1,)))
        dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, np.frombuffer(row, "V8").copy(), record)
    assert read(tmp_path / "t.h5").values == {"text": ["ab"], "number": [-2]}


def test_a_large_orc_stripe_keeps_its_columns_in_order(tmp_path):
    numbers = np.random.default_rng(1).random(70_020)
    columns = {f"c{20 - n}": numbers[n : n + 70_000] for n in range(10)}
    columns |= {"text": [f"t{n % 7}" for n in range(70_000)], "list": [[n] for n in range(70_000)]}
    orc.write_table(pa.table(columns), tmp_path / "t.orc")
    with opened(tmp_path / "t.orc") as source:
        table = source.table("t")
        found = pa.Table.from_batches(b.data for b in source.read(table, table.slices[0], list(columns)))
    assert found.equals(pa.table(columns))
