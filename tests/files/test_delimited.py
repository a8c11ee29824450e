import bz2
import csv
import gzip
import io
import lzma
import zlib

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ddbmigrate.connectors.files import data_file
from ddbmigrate.mappings.errors import SourceError, UsageError
from tests.files.reading import opened, read, write

CLEAN = "id,name,price\n1,Ann,1.5\n2,Bob é,20.25\n"
VALUES = {"id": [1, 2], "name": ["Ann", "Bob é"], "price": [1.5, 20.25]}
SAVED = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 1),
    "no last line end": CLEAN.rstrip(),
    "byte-order mark": "\ufeff" + CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal comma": CLEAN.replace(",", ";").replace(".", ","),
    "sep line": "sep=~\r\n" + CLEAN.replace(",", "~"),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n") + "   \n",
    "title": "Sales, March\n\n" + CLEAN.replace(",", ";"),
    "title without a gap": "Sales\n" + CLEAN,
    "title from a spreadsheet": "Sales,,\n,,\n" + CLEAN,
    "export details": "Exported:,2024-01-02\nBy:,Ann\n\n" + CLEAN,
    "padded names": CLEAN.replace("id,name,price", "id , name,price "),
    "space after the separator": CLEAN.replace(",", ", "),
    "space before a quote": CLEAN.replace(",", ", ").replace("Ann", '"Ann"'),
    "all quoted": '"id","name","price"\n"1","Ann","1.5"\n"2","Bob é","20.25"\n',
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(load, way):
    assert load(SAVED[way], "T.CSV").values == VALUES


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN.encode("gb18030"), {"encoding": "gbk"}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (CLEAN.replace(",", "||"), {"sep": "||"}),
        ('id  name price\n 1  Ann 1.5\n 2 "Bob é" 20.25 \n', {"sep": "space"}),
        (CLEAN.replace("Ann", "'Ann'"), {"quote": "'"}),
        ('a "b\n\nc,d\n' + CLEAN, {"skip": 3}),
        (CLEAN.partition("\n")[2], {"header": False, "names": "id,name,price"}),
        (CLEAN.replace("\n", "\nno,,USD\n", 1) + "Total,,21.75\n", {"rows": "1:3"}),
        (CLEAN + ",,\n", {"empty_rows": "skip"}),
        (CLEAN.replace("Ann", " Ann "), {"trim": True}),
    ],
)
def test_options(load, content, options):
    assert load(content, **options).values == VALUES


def test_quotes_and_escapes(load):
    assert load('a;b\n"x;y"\n', quote="none").values == {"a": ['"x'], "b": ['y"']}
    assert load('a,b\n"say \\"hi\\" \\\\",C:\\new\n', escape="\\").values == {
        "a": ['say "hi" \\'],
        "b": ["C:\\new"],
    }
    assert load('a,b\n5" pipe,"x\ny"\n').values == {"a": ['5" pipe'], "b": ["x\ny"]}
    assert load('a,b\n"",x\n,x\nz,x\n').values["a"] == ["", None, "z"]


def test_names(load):
    assert list(load(",a,a,A,a_2\nv,w,x,y,z\n").values) == ["f0", "a", "a_3", "A", "a_2"]
    assert list(load("country,2023,2024\nCN,1,2\n").values) == ["country", "2023", "2024"]
    assert load("a,b\n").values == {"a": [], "b": []}


@pytest.mark.parametrize("columns", ["price,id", "2,0", "C,A", "PRICE,0"])
def test_columns_by_name_position_or_letter(load, columns):
    assert list(load(CLEAN, columns=columns).values.items()) == [("price", [1.5, 20.25]), ("id", [1, 2])]


def test_a_blank_line_in_a_single_column_is_a_null(load, small_blocks):
    assert load("a\n1\n" + "\n" * 50 + "3\n" + "\n" * 50).values == {"a": [1, *[None] * 50, 3]}


def test_rows_of_empty_cells_are_kept_and_noted(load):
    result = load(CLEAN + ",,\n")
    assert result.values["price"] == [1.5, 20.25, None]
    assert "empty_rows=skip" in result.notes


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
def test_bad_rows_carry_their_line_and_text(load, small_blocks, line_end):
    lines = [b"a,b", *[b'1,"x', b'y"'] * 20, b"2,3,4", b"", b"5", b"6,\xff", b'7,"q"r', b"8,z"]
    result = load(line_end.join(lines))
    assert [(row, line, text) for _, _, row, line, text in result.flaws] == [
        (20, 42, "2,3,4"),
        (21, 44, "5"),
        (22, 45, "6,\\xff"),
        (23, 46, '7,"q"r'),
    ]
    assert result.values["a"] == [1] * 20 + [None] * 4 + [8]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('a,b\n1,x\n2,"y\n3,z\n', "line 3: a quote.*quote=none"),
        ('a,b\n1,"x\n2,"y"\n3,z\n', "line 2: a quote"),
        ('"a,b\n1,2\n', "line 1: a quote"),
        ("名称,b\n1,2\n".encode("gbk"), "line 1.*encoding=gb18030"),
        ("a,b\n1,x\n2,中\n3,文\n".encode("gbk"), "line 3.*encoding=gb18030"),
        (CLEAN.encode("utf-16-le"), "line 1.*utf-16"),
        ("1,Ann,1.5\n2,Bob,2.5\n", "looks like data.*header=false"),
        ("name\nSmith, John\nDoe, Jane\n", "skip=1.*skip=0"),
        ("<!DOCTYPE html><html>Sign in</html>", "web page"),
        ("", "no columns"),
        (gzip.compress(CLEAN.encode())[:-10], "line 1.*cut off"),
    ],
)
def test_refusals_name_the_place_and_the_way_out(load, content, message):
    with pytest.raises(SourceError, match=f"(?s)t.csv.*{message}"):
        load(content)


@pytest.mark.parametrize(
    "options",
    [
        {"sepp": ";"},
        {"rows": "5"},
        {"encoding": "hex"},
        {"sheet": "1"},
        {"format": "doc"},
        {"columns": "9"},
        {"names": "a"},
    ],
)
def test_wrong_options(load, options):
    with pytest.raises(UsageError):
        load(CLEAN, **options)


COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zlib": zlib.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    "lz4": lambda data: pa.compress(data, "lz4", asbytes=True),
}


@pytest.mark.parametrize("extension", COMPRESSORS)
def test_compression(load, extension):
    packed = COMPRESSORS[extension](CLEAN.encode())
    result = load(packed, f"t.csv.{extension}")
    assert (result.table.name, result.values) == ("t", VALUES)
    with pytest.raises(SourceError, match="cut off"):
        load(packed[:-7], f"t.csv.{extension}")


def test_limits(load, monkeypatch):
    monkeypatch.setattr(data_file, "FREE_EXPANSION_BYTES", 1 << 20)
    with pytest.raises(SourceError, match="unpacks to over 500 times"):
        load(gzip.compress(b"a,b\n" + b"1,2\n" * 2_000_000), "t.csv.gz")
    with pytest.raises(SourceError, match="longer than 32 MB"):
        load(b"a" * (33 << 20))
    with pytest.raises(SourceError, match="more than 20,000 columns"):
        load("a," * 20_000)


def test_reading_resumes_at_any_row_in_batches_of_the_size_asked(tmp_path, small_blocks):
    path = write(tmp_path / "t.csv", "a,b\n" + "".join(f"{n},x\n" for n in range(100)) + "ragged\n")
    with opened(path) as source:
        table = source.table("t")
        batches = list(source.read(table, table.slices[0], ["a"], start=43, batch_bytes=100))
    assert [n for batch in batches for n in batch.data["a"].to_pylist()] == [*range(43, 100), None]
    assert max(len(batch.data) for batch in batches) <= 12
    assert batches[-1].flaws[""][0].rows.tolist() == [len(batches[-1].data) - 1]


@given(
    st.lists(st.tuples(*[st.text('ab,"\r\n é', min_size=1, max_size=6)] * 2), max_size=30),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_the_csv_module_writes_comes_back(tmp_path_factory, small_blocks, rows, line_end, quoting):
    text = io.StringIO(newline="")
    csv.writer(text, quoting=quoting).writerows([("x", "y"), *rows])
    content = text.getvalue().removesuffix("\r\n") + line_end
    result = read(write(tmp_path_factory.mktemp("c") / "t.csv", content), skip=0)
    assert [tuple(row.values()) for row in result.data.to_pylist()] == rows


def test_a_wide_file_of_many_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr("ddbmigrate.connectors.files.formats.delimited.BLOCK_BYTES", 10_000)
    values = {f"c{column}": list(range(column, column + 500)) for column in range(400)}
    lines = [values, *zip(*values.values(), strict=True)]
    path = write(tmp_path / "wide.csv", "".join(",".join(map(str, line)) + "\n" for line in lines))
    assert read(path).values == values


def test_a_value_keeps_a_byte_order_mark_wherever_its_row_lies(load):
    found = load("code,n\n" + "\ufeffa,1000\n" * 20_000).values
    assert set(found["code"]) == {"\ufeffa"}
