"""Each fast path gives what the general path gives, or hands over to it."""

import json
import struct
from unittest import mock

import bson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ddbmigrate.connectors.files import data_file, scanning
from ddbmigrate.connectors.files.formats import (
    bson_files,
    delimited,
    delimited_blocks,
    documents,
    flat_bson,
    flat_json,
    json_files,
)
from ddbmigrate.connectors.files.listing import local_file
from ddbmigrate.connectors.files.options import Options
from ddbmigrate.connectors.files.pieces import Context, Part
from ddbmigrate.mappings.errors import SourceError
from tests.files.reading import read, write

KEYS = st.lists(
    st.sampled_from(["a", "A", "b.c", "价", "", 'q":', "\\", "_row_id", "$ref", "$id"]),
    min_size=1,
    max_size=4,
)
TEXT = st.text('a1 ":,{}\\/\n\t\0é价😀', max_size=5) | st.sampled_from(["null", "2024-01-02", "12"])
JSON_VALUES = st.one_of(
    st.builds(json.dumps, TEXT, ensure_ascii=st.booleans()),
    st.integers(-(10**30), 10**30).map(str),
    st.sampled_from(["null", "true", "false", "0", "-0.0", "1.10", "1E+5", "0.12345678901234567890123"]),
)
ODD_JSON = ["-0", "01", "1.", "NaN", "[1]", '{"a":1}', '[{"a":1}]', '"\\ud800"', '"\\x"', '"\t"', "9" * 5000]
BSON_COLUMNS = [
    TEXT,
    st.integers(-(2**63), 2**63 - 1) | st.integers(-9, 9),
    st.floats(),
    st.booleans(),
    st.binary(min_size=12, max_size=12).map(bson.ObjectId),
    st.integers(-(10**13), 10**14).map(bson.DatetimeMS),
    st.integers(-(2**63), 2**63 - 1).map(bson.DatetimeMS),
    st.sampled_from([1, 1.5, "a", b"a", [1], {"a": 1}]),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fast")


def damaged(draw, content):
    if draw(st.integers(0, 2)):
        return content
    at = draw(st.integers(0, len(content) - 1))
    put = draw(st.sampled_from([b"", *(bytes([byte]) for byte in b'\0\1\2\n\r ",:\\{}\xff')]))
    return content[:at] + put + content[at + draw(st.integers(0, 1)) :]


@st.composite
def json_lines(draw):
    keys = [json.dumps(key, ensure_ascii=draw(st.booleans())) for key in draw(KEYS)]
    space, end = draw(st.sampled_from(["", " "])), draw(st.sampled_from(["\n", "\r\n"]))
    values = JSON_VALUES if draw(st.integers(0, 3)) else JSON_VALUES | st.sampled_from(ODD_JSON)
    lines = [
        "{" + f",{space}".join(f"{key}:{space}{draw(values)}" for key in keys) + "}" + end
        for _ in range(draw(st.integers(1, 6)))
    ]
    return damaged(draw, "".join(lines).encode())


@st.composite
def bson_documents(draw):
    columns = [(key, draw(st.sampled_from(BSON_COLUMNS)) | st.none()) for key in draw(KEYS)]
    bodies = [
        b"".join(bson.encode({key: draw(values)})[4:-1] for key, values in columns)
        for _ in range(draw(st.integers(1, 5)))
    ]
    return damaged(draw, b"".join(struct.pack("<i", len(body) + 5) + body + b"\0" for body in bodies))


def outcome(reader, path, least_bytes):
    context = Context(Options())
    with mock.patch.object(documents, "MIN_FLAT_BYTES", least_bytes):
        try:
            pieces = list(reader.scan(Part(local_file(str(path), path.name)), context))
        except SourceError as error:
            return str(error)
    return context, [
        (
            p.table,
            [(f.name, f.type, f.metadata) for f in p.batch.data.schema],
            p.batch.data.to_pydict(),
            [(f.lines.tolist(), f.originals.to_pylist()) for f in p.batch.flaws.get("", ())],
        )
        for p in pieces
    ]


@settings(max_examples=300)
@given(json_lines(), st.sampled_from([60, 1 << 20]))
def test_flat_json_lines(folder, content, block_bytes):
    path = write(folder / "t.jsonl", content)
    with mock.patch.multiple(json_files, BLOCK_BYTES=block_bytes, FEWEST_RECORDS=1, COMPILED_FROM_BYTES=0):
        assert outcome(json_files, path, 1) == outcome(json_files, path, 1 << 30)


@pytest.mark.parametrize("order", [1, -1], ids=["in order", "one reversed"])
def test_wide_json_lines_are_matched_by_key(tmp_path, order):
    rows = [{f"k{key:03}": row * 1000 + key for key in range(150)} for row in range(30)]
    lines = [json.dumps(dict(list(row.items())[:: order if n == 7 else 1])) for n, row in enumerate(rows)]
    path = write(tmp_path / "t.jsonl", "\n".join([*lines, ""]).encode())
    assert (flat_json.read_flat(path.read_bytes(), documents.KeyNames(Context(Options()))) is None) == (
        order == -1
    )
    assert read(path).values == {key: [row[key] for row in rows] for key in rows[0]}


@settings(max_examples=300)
@given(bson_documents())
def test_flat_bson(folder, content):
    path = write(folder / "t.bson", content)
    assert outcome(bson_files, path, 1) == outcome(bson_files, path, 1 << 30)


@pytest.mark.parametrize("block_bytes", [30, 1 << 20])
def test_keys_with_the_same_column_name_keep_their_columns_in_every_block(tmp_path, block_bytes):
    rows = [
        {"a.b": 1, "a": {"b": "x"}, "": 5},
        {"": 6, "a": {"b": "y"}, "a.b": 2},
        {"a": {"b": "z"}},
        {"a.b": 3},
    ]
    path = write(tmp_path / "t.jsonl", "".join(f"{json.dumps(row)}\n" for row in rows))
    with (
        mock.patch.object(documents, "MIN_FLAT_BYTES", 1),
        mock.patch.multiple(json_files, BLOCK_BYTES=block_bytes, FEWEST_RECORDS=1, COMPILED_FROM_BYTES=0),
    ):
        found = read(path).values
    assert found == {"a.b": [1, 2, None, 3], "a.b_2": ["x", "y", "z", None], "f4": [5, 6, None, None]}


def test_keys_that_could_swap_their_columns_between_files_stop_the_run(tmp_path):
    write(tmp_path / "t_1.jsonl", '{"a.b": 1, "a": {"b": 2}}\n')
    write(tmp_path / "t_2.jsonl", '{"a": {"b": 4}, "a.b": 3}\n')
    with pytest.raises(SourceError, match=r"t_2.jsonl.*\['a', 'b'\] and \['a.b'\]"):
        read(tmp_path)
    assert read(tmp_path, nested="json").values["a.b"] == [1, 3]


def typed_outcome(path):
    try:
        found = read(path)
    except SourceError as error:
        return str(error)
    return found.types, [str(column.cast("string")) for column in found.data], found.flaws, found.notes


@pytest.mark.parametrize("extension", ["jsonl", "bson"])
@settings(max_examples=150, deadline=None)
@given(st.data())
def test_flat_records_get_the_types_and_values_of_others(folder, extension, data):
    if extension == "bson":
        columns, encode = BSON_COLUMNS[:-1], bson.encode
    else:
        columns = [*BSON_COLUMNS[:4], st.dates().map(str), st.datetimes().map(str), st.times().map(str)]

        def encode(row):
            return f"{json.dumps(row)}\n".encode()

    keys = data.draw(KEYS)
    row = st.tuples(*(data.draw(st.sampled_from(columns)) | st.none() for _ in keys))
    rows = [dict(zip(keys, row, strict=True)) for row in data.draw(st.lists(row, min_size=1, max_size=6))]
    path = write(folder / f"typed.{extension}", b"".join(map(encode, rows)))
    expected = typed_outcome(path)
    with (
        mock.patch.object(documents, "MIN_FLAT_BYTES", 1),
        mock.patch.multiple(json_files, BLOCK_BYTES=100, FEWEST_RECORDS=1, COMPILED_FROM_BYTES=0),
    ):
        assert typed_outcome(path) == expected


@pytest.mark.parametrize("is_flat", [True, False])
def test_wide_bson_is_read_in_lots_of_many_rows(tmp_path, is_flat):
    rows = [{f"k{key}": row * 1000 + key for key in range(600)} for row in range(1500)]
    rows[700] = rows[700] if is_flat else dict(reversed(rows[700].items()))
    content = b"".join(map(bson.encode, rows))
    path = write(tmp_path / "t.bson", content)
    with mock.patch.object(bson, "decode_all", wraps=bson.decode_all) as one_by_one:
        pieces = list(bson_files.scan(Part(local_file(str(path), path.name)), Context(Options())))
    assert one_by_one.called != is_flat
    assert len(pieces[0].batch.data) >= 1000
    assert [n for piece in pieces for n in piece.batch.data["k599"].to_pylist()] == [
        str(row * 1000 + 599) for row in range(1500)
    ]
    with pytest.raises(SourceError, match="middle of a document"):
        read(write(path, content[:20_000]))


def test_usual_records_take_the_fast_paths():
    rows = [{"s": 'é"', "n": 2**62 + 1, "x": 0.1, "b": True}, {"s": None, "n": 1, "x": 2.0, "b": None}]
    one, two = map(bson.encode, rows)
    for flat in (
        flat_json.read_flat(
            "".join(json.dumps(row) + "\n" for row in rows).encode(), documents.KeyNames(Context(Options()))
        ),
        flat_bson.read_flat(one + two, [0, len(one), len(one + two)], documents.KeyNames(Context(Options()))),
    ):
        assert [text.to_pylist() for text, _ in flat.columns.values()] == [
            ['é"', None],
            ["4611686018427387905", "1"],
            ["0.1", "2.0"],
            ["true", None],
        ]


CELLS = st.sampled_from(
    ["1", "2.5", "", "x", '""', '"a,b"', "é"] * 4 + ['"a\nb"', "\ufeff1", "1,2", "\n", "\r"]
)


@st.composite
def small_csv_files(draw):
    header, files = draw(st.sampled_from(["a,b", "a,b", "a, b", "a"])), []
    for _ in range(draw(st.integers(2, 4))):
        rows = draw(st.lists(st.tuples(*[CELLS] * len(header.split(","))).map(",".join), max_size=3))
        end = draw(st.sampled_from(["\n", "\r\n", "\r"]))
        files.append(end.join([header, *rows, ""]).encode())
    return [*files[:-1], damaged(draw, files[-1])]


def parsed_apart(pieces):
    return (([(number, None)], piece) for number, piece in pieces)


@settings(max_examples=150)
@given(small_csv_files(), st.sampled_from(["keep", "skip"]))
def test_small_csv_files_parsed_together(tmp_path_factory, files, empty_rows):
    place = tmp_path_factory.mktemp("csv")
    for number, content in enumerate(files):
        write(place / f"{number}.csv", content)

    def whole():
        try:
            found = read(place, group="all", empty_rows=empty_rows)
        except SourceError as error:
            return str(error)
        return found.table, found.values, found.flaws, found.notes

    with mock.patch.object(scanning, "CHUNK_BYTES", 60):
        together = whole()
        with (
            mock.patch.object(delimited, "parsed_together", parsed_apart),
            mock.patch.object(data_file, "TINY_BYTES", -1),
        ):
            assert together == whole()


@pytest.mark.parametrize("cell", ["ab", "a\nb", "a\r\nb"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_block_that_arrow_parses_in_steps(tmp_path, cell, end):
    """Rows of growing length put a step's edge at every place in a row."""
    spelt = f'"{cell}"' if "\n" in cell else cell
    path = write(
        tmp_path / "t.csv", f"n,text{end}{''.join(f'{n},{spelt}{end}' for n in range(3000))}".encode()
    )
    with mock.patch.object(delimited_blocks, "STEP_BYTES", 101):
        assert read(path).values == {"n": list(range(3000)), "text": [cell] * 3000}
