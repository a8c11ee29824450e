import datetime as dt
import struct

import openpyxl
import pytest

from ddbmigrate.connectors.files.formats.dbf import scan as scan_dbf
from ddbmigrate.connectors.files.listing import local_file
from ddbmigrate.connectors.files.options import Options
from ddbmigrate.connectors.files.pieces import Context, Part
from ddbmigrate.mappings.errors import SourceError, UsageError
from tests.files.reading import read, read_all, write


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_cells_keep_their_types_below_a_title(tmp_path):
    rows = [
        ["Report"],
        [],
        ["code", "n", "x", "at", "ok"],
        ["000001", 1, 0.1 + 0.7, dt.datetime(2024, 1, 2), True],
        ["600519", "#N/A", 2, dt.datetime(2024, 1, 2, 9, 30, 0, 250_000), None],
    ]
    result = read(workbook(tmp_path / "book.xlsx", Sheet1=rows, empty=[]))
    assert result.table.name == "book"
    assert result.values == {
        "code": ["000001", "600519"],
        "n": [1, None],
        "x": [0.7999999999999999, 2.0],
        "at": [dt.datetime(2024, 1, 2), dt.datetime(2024, 1, 2, 9, 30, 0, 250_000)],
        "ok": [True, None],
    }
    assert "#N/A" in result.notes
    assert "line 3" in result.notes


def test_a_later_workbook_widens_the_types_of_an_earlier_one(tmp_path):
    header, at = ["n", "x", "code", "at", "when"], dt.datetime(2024, 1, 2, 9, 30)
    later = at.replace(microsecond=250_000)
    workbook(tmp_path / "t_1.xlsx", Sheet1=[header, [1, 2.5, 7, at, at], [2, 3, 8, at, at]])
    workbook(tmp_path / "t_2.xlsx", Sheet1=[header, [0.125, 1, 9, later, at], [4, "x1", "k9", later, "t0"]])
    assert read(tmp_path).values == {
        "n": [1.0, 2.0, 0.125, 4.0],
        "x": ["2.5", "3", "1", "x1"],
        "code": ["7", "8", "9", "k9"],
        "at": [at, at, later, later],
        "when": ["2024-01-02 09:30:00"] * 3 + ["t0"],
    }


def test_choosing_sheets(tmp_path):
    path = workbook(
        tmp_path / "b.xlsx", jan=[["a"], [1]], feb=[[], [None, "A"], [None, 2]], hidden=[["a"], [3]]
    )
    tables = read_all(path)
    assert {name: table.values for name, table in tables.items()} == {"jan": {"a": [1]}, "feb": {"A": [2]}}
    assert "hidden" in tables["jan"].notes
    assert read(path, sheet=2).values == {"A": [2]}
    assert read(path, sheet="feb", skip=2, header=False).values == {"f0": [2]}
    assert read(path, sheet="hidden").values == {"a": [3]}
    assert read(path, sheet="all").values == {"a": [1, 2], "sheet": ["jan", "feb"]}
    with pytest.raises(UsageError, match="no sheet '4'"):
        read(path, sheet=4)


def test_a_stray_cell_in_the_far_corner_is_refused(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "a", 1
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(SourceError, match="100,000,000 cells"):
        read(tmp_path / "t.xlsx")


def dbf(fields, records, version=3, language=0):
    header = struct.pack(
        "<B3xIHH17xB2x", version, len(records), 33 + 32 * len(fields), len(records[0]), language
    )
    descriptors = (
        struct.pack("<11sc4xBxB13x", name, kind, width, flags) for name, kind, width, flags in fields
    )
    return header + b"".join(descriptors) + b"\r" + b"".join(records) + b"\x1a"


def test_wide_dbase_records_are_read_in_lots_of_many_rows(tmp_path):
    fields = [(b"F%d" % n, b"N", 200, 0) for n in range(50)]
    path = write(tmp_path / "t.dbf", dbf(fields, [b" " + b"%200d" % row * 50 for row in range(2001)]))
    pieces = list(scan_dbf(Part(local_file(str(path), path.name)), Context(Options())))
    assert [len(piece.batch.data) for piece in pieces] == [2000, 1]
    assert pieces[1].batch.data["F49"].to_pylist() == ["2000"]


def test_dbase_with_a_code_page_and_a_named_memo(tmp_path, load):
    fields = [(b"NAME", b"C", 6, 0), (b"N", b"N", 5, 0), (b"DAY", b"D", 8, 0), (b"NOTE", b"M", 10, 0)]
    records = [" 平安  ".encode("gbk") + b"001.520240102         1", b"*" + b"x" * 29, b" 007   " + b" " * 23]
    content = dbf(fields, records, language=0x4D)
    memo = write(tmp_path / "other.dbt", bytes(512) + b"m" * 600 + b"\x1a\x1a")
    result = load(content, "t.dbf", memo=memo)
    assert result.values == {
        "NAME": ["平安", "007"],
        "N": [1.5, None],
        "DAY": [dt.date(2024, 1, 2), None],
        "NOTE": ["m" * 600, None],
    }
    assert "deleted" in result.notes
    with pytest.raises(SourceError, match="counts 3 records and it holds 2"):
        load(content[:-5], "t.dbf", memo=memo)
    with pytest.raises(SourceError, match=r"(?s)column NAME.*encoding="):
        load(dbf(fields, records), "t.dbf", memo=memo)


def test_visual_foxpro_nulls_and_binary_fields(load):
    fields = [
        (b"I", b"I", 4, 2),
        (b"Y", b"Y", 8, 0),
        (b"T", b"T", 8, 0),
        (b"V", b"V", 3, 0),
        (b"_NullFlags", b"0", 1, 5),
    ]
    records = [
        b" " + struct.pack("<iqii3sB", -5, -12_345, 2_440_589, 1500, b"a \x01", 0b10),
        b" " + struct.pack("<iqii3sB", 0, 0, 0, 0, b"abc", 0b01),
    ]
    assert load(dbf(fields, records, version=0x32), "t.dbf").values == {
        "I": [-5, None],
        "Y": [-1.2345, 0.0],
        "T": [dt.datetime(1970, 1, 2, 0, 0, 1, 500_000), None],
        "V": ["a", "abc"],
    }


def test_the_point_of_a_dbase_number_never_separates_thousands(load):
    content = dbf([(b"A", b"N", 5, 0), (b"B", b"N", 5, 0)], [b" 1.125  1,5"])
    assert load(content, "t.dbf").values == {"A": [1.125], "B": [1.5]}
