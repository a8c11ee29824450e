"""Every q type, from synthetic files. The expected values are literals."""

import json
import math
import uuid
from datetime import date, datetime, time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ddbmigrate.mappings import types as ddb
from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.mappings.kinds import Kind
from examples.kdb_writer import ALGORITHMS, Atom, Dictionary, Enumeration, Vector, Writer
from tests.kdb.reading import read

NULL_16, NULL_32, NULL_64 = -(2**15), -(2**31), -(2**63)
INF_32, INF_64 = 2**31 - 1, 2**63 - 1
GUID = uuid.UUID("8c680a01-5a49-5aab-5a65-d4bfddb6a661").bytes
NEGATIVE_NAN = np.frombuffer(bytes.fromhex("000000000000f8ff"))[0]

# q type: what is stored, the type it migrates to, and the values there
SIMPLE = {
    "boolean": ([1, 0, 1], ddb.BOOL, [True, False, True]),
    "guid": ([GUID, bytes(16), bytes(15) + b"\1"], ddb.UUID, [GUID, None, bytes(15) + b"\1"]),
    "byte": ([0, 1, 127], ddb.CHAR, [0, 1, 127]),
    "short": ([-32767, NULL_16, 32767], ddb.SHORT, [-32767, None, 32767]),
    "int": ([-INF_32, NULL_32, INF_32], ddb.INT, [-INF_32, None, INF_32]),
    "long": ([-INF_64, NULL_64, INF_64], ddb.LONG, [-INF_64, None, INF_64]),
    "real": ([5.5, math.nan, -0.25], ddb.FLOAT, [5.5, None, -0.25]),
    "float": ([0.1, NEGATIVE_NAN, math.inf], ddb.DOUBLE, [0.1, None, math.inf]),
    "char": (b"a z", ddb.CHAR, [97, 32, 122]),
    "symbol": ([b"a", b"", "é".encode()], ddb.SYMBOL, ["a", None, "é"]),
    "timestamp": (
        [1000, NULL_64, -86_400 * 10**9],
        ddb.NANOTIMESTAMP,
        [datetime(2000, 1, 1, 0, 0, 0, 1), None, datetime(1999, 12, 31)],
    ),
    "month": ([13, NULL_32, -361], ddb.MONTH, [date(2001, 2, 1), None, date(1969, 12, 1)]),
    "date": ([366, NULL_32, -1], ddb.DATE, [date(2001, 1, 1), None, date(1999, 12, 31)]),
    "datetime": (
        [3.234, math.nan, -0.9996 / 86_400_000],
        ddb.TIMESTAMP,
        [datetime(2000, 1, 4, 5, 36, 57, 600_000), None, datetime(1999, 12, 31, 23, 59, 59, 999_000)],
    ),
    "timespan": ([0, NULL_64, 1000], ddb.NANOTIME, [time(), None, time(0, 0, 0, 1)]),
    "minute": ([0, NULL_32, 721], ddb.MINUTE, [time(), None, time(12, 1)]),
    "second": ([0, NULL_32, 43_501], ddb.SECOND, [time(), None, time(12, 5, 1)]),
    "time": ([0, NULL_32, 43_499_123], ddb.TIME, [time(), None, time(12, 4, 59, 123_000)]),
}
NUMERIC = [name for name in SIMPLE if name not in ("guid", "byte", "char", "symbol")]
FORMS = ["splayed", "old", "appended", "flat"]


def written(folder, form="splayed", **columns):
    if form == "flat":
        Writer().flat(folder / "t", columns)
    else:
        Writer(old=form == "old", stale_counts=form == "appended").splayed(folder / "t", columns)
    return folder


@pytest.mark.parametrize("form", FORMS)
def test_simple_types(tmp_path, form):
    result = read(written(tmp_path, form, **{name: Vector(name, SIMPLE[name][0]) for name in SIMPLE}))
    assert result.migrated().to_pydict() == {name: SIMPLE[name][2] for name in SIMPLE}
    assert [column.rule.target for column in result.table.columns] == [row[1] for row in SIMPLE.values()]
    assert result.flaws == []


@pytest.mark.parametrize("form", FORMS)
def test_lists(tmp_path, form):
    cells = {name: [Vector(name, SIMPLE[name][0] * times) for times in (1, 0, 50)] for name in NUMERIC}
    text, data = [b"a", b"", b"\0\xff" * 200], [b"\x80\0", b"", b"x" * 300]
    result = read(written(tmp_path, form, text=text, data=[Vector("byte", d) for d in data], **cells))
    migrated = result.migrated()
    for name in NUMERIC:
        assert migrated[name].to_pylist() == [SIMPLE[name][2] * times for times in (1, 0, 50)]
        assert result.table.column(name).rule.target == SIMPLE[name][1].array
    assert (result["text"], result["data"]) == (text, data)
    assert not result.table.column("text").nullable
    assert result.table.column("data").rule.target == ddb.BLOB


@pytest.mark.parametrize(
    ("name", "stored", "bits"),
    [
        ("timespan", [-1, 2 * 86_400 * 10**9, INF_64], 64),
        ("minute", [-1, 1440, INF_32], 32),
        ("second", [-1, 86_400, -INF_32], 32),
        ("time", [-1, 86_400_000, INF_32], 32),
        ("byte", [0, 128, 255], 16),
        ("char", [32, 128, 255], 16),
    ],
)
def test_a_widened_value_is_the_number_that_q_stores(tmp_path, name, stored, bits):
    column = read(written(tmp_path, v=Vector(name, stored))).migrated()["v"]
    assert (column.to_pylist(), str(column.type)) == (stored, f"int{bits}")


@pytest.mark.parametrize(
    ("name", "stored", "too_far", "last_that_fits"),
    [
        ("timestamp", [INF_64, -INF_64, NULL_64, 8276687236854775808, 8276687236854775807],
         "2262-04-11T23:47:16.854775808", INF_64),
        ("date", [INF_32, -INF_32, NULL_32, INF_32 - 10956, INF_32 - 10957], "5881580-07-12", INF_32),
        ("month", [INF_32, -INF_32, NULL_32, 120_000_000, 0], "10002000-01", 10957),
        ("datetime", [math.inf, -math.inf, math.nan, 1e300, 0], "1e+300 days from 2000-01-01", 946684800000),
    ],
)  # fmt: skip
def test_instants_that_arrow_cannot_hold_are_flaws(tmp_path, name, stored, too_far, last_that_fits):
    lists = [Vector(name, stored[row : row + 1] * 2) for row in range(5)]
    result = read(written(tmp_path, v=Vector(name, stored), w=lists))
    flaws = [(Kind.INFINITY, 0, "inf"), (Kind.INFINITY, 1, "-inf"), (Kind.RANGE, 3, too_far)]
    assert result.flaws == [(column, *flaw) for column in "vw" for flaw in flaws]
    assert result.numbers("v") == [None, None, None, None, last_that_fits]


@pytest.mark.parametrize("form", ["splayed", "flat"])
def test_mixed_cells_become_json(tmp_path, form):
    cells = [
        (Dictionary(Vector("symbol", [b"a"]), [Atom("date", 1)]), {"keys": ["a"], "values": ["2000-01-02"]}),
        ({"x": Vector("float", [math.nan, -math.inf])}, {"table": {"x": [None, "-inf"]}}),
        ([b"one", Atom("char", b"2"), Atom("symbol", b""), Atom("boolean", 1)], ["one", "2", None, True]),
        (Vector("symbol", [b"s%d" % n for n in range(40)]), [f"s{n}" for n in range(40)]),
        (Vector("guid", [GUID]), ["8c680a01-5a49-5aab-5a65-d4bfddb6a661"]),
        ([b"\xff"], ["\udcff"]),
        (Atom("long", 7), 7),
        ([], []),
    ]
    result = read(written(tmp_path, form, v=[cell for cell, _ in cells]))
    assert [json.loads(text) for text in result["v"]] == [value for _, value in cells]
    assert result.flaws == [("v", Kind.MIXED, row, text.decode()) for row, text in enumerate(result["v"])]


@pytest.mark.parametrize("form", ["splayed", "old"])
def test_nested_enumerations_become_json(tmp_path, form):
    Writer().symbols(tmp_path / "sym", [b"a", b"b"])
    assert read(written(tmp_path, form, v=[Enumeration([1, 0]), Enumeration([])]))["v"] == [
        b'["b","a"]',
        b"[]",
    ]


def test_a_mixed_cell_deep_in_a_string_column(tmp_path):
    cells = [b"text", Atom("char", b"c")] * 500 + [[]] * 100 + [Vector("long", [1, 2])]
    result = read(written(tmp_path, v=cells), batch_bytes=999)
    assert result["v"] == [b"text", b"c"] * 500 + [b""] * 100 + [b"[1,2]"]
    assert (result.table.column("v").rule.source, result.flaws) == (
        "string",
        [("v", Kind.MIXED, 1100, "[1,2]")],
    )


def test_the_first_cell_with_a_type_decides_however_late_it_comes(tmp_path):
    assert read(written(tmp_path, v=[[]] * 100 + [Vector("int", [1])]))["v"] == [[]] * 100 + [[1]]


def test_a_mixed_cell_deep_in_a_list_column(tmp_path):
    written(tmp_path, v=[Vector("float", [0.5])] * 100 + [Vector("int", [1, 2]), Atom("float", 3), [], b"no"])
    result = read(tmp_path)
    assert result["v"][99:] == [[0.5], [1, 2], [3], [], None]
    assert result.flaws == [("v", Kind.RANGE, 103, '"no"')]
    assert read(tmp_path, mixed="v")["v"][99:] == [b"[0.5]", b"[1,2]", b"3.0", b"[]", b"no"]


def test_a_clean_domain_rules_out_widening_and_a_large_one_is_cut_down(tmp_path):
    Writer().symbols(tmp_path / "sym", [b"s%d" % n for n in range(1000)] + [b""])
    Writer().symbols(tmp_path / "odd", [b"\xff", b"x" * 256, b"fine"])
    for rows in (1, 300):
        clean, odd = Enumeration([999, NULL_64, 1000, 5] * rows), Enumeration([2, 0, 0, 0] * rows, "odd")
        result = read(written(tmp_path, clean=clean, odd=odd))
        assert (result["clean"], result["odd"]) == (
            ["s999", None, None, "s5"] * rows,
            ([b"fine"] + [b"\xff"] * 3) * rows,
        )
        assert len(result.batches[0]["clean"].dictionary) == 3
    assert [(c.rule.wider, c.max_distinct) for c in result.table.columns] == [
        ((), 1001),
        ((ddb.STRING, ddb.BLOB), 3),
    ]


@pytest.mark.parametrize("old", [False, True])
@pytest.mark.parametrize("domain", ["sym", "sixsix", "a_longer_name"])
def test_any_domain(tmp_path, old, domain):
    Writer().symbols(tmp_path / domain, [b"x", b"y"])
    Writer(old=old).splayed(tmp_path / "t", {"v": Enumeration([1, 0, 1], domain, "g")})
    Writer().flat(tmp_path / "f", {"v": Enumeration([1, NULL_32], domain)})
    assert (read(tmp_path)["v"], read(tmp_path, "f")["v"]) == (["y", "x", "y"], ["y", None])


def test_encoding(tmp_path):
    names = ["浦发".encode("gbk"), b"\xff\xff", b""]
    Writer().symbols(tmp_path / "sym", names)
    written(
        tmp_path, sym=Enumeration([0, 1, 2]), text=names, good=[names[0]] * 3, zero=[names[0] + b"\0"] * 3
    )
    result = read(tmp_path, encoding="gbk")
    assert (result["sym"], result["text"]) == (["浦发", None, None], ["浦发".encode(), None, b""])
    assert (result["good"], result["zero"]) == (["浦发".encode()] * 3, ["浦发\0".encode()] * 3)
    assert result.flaws == [(name, Kind.ENCODING, 1, r"\xff\xff") for name in ("sym", "text")]
    for wrong in ("utf-16", "hex", "nonesuch"):
        with pytest.raises(UsageError, match="not an encoding"):
            read(tmp_path, encoding=wrong)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("old", [False, True])
def test_compression(tmp_path, algorithm, old):
    writer, steady = Writer(old, algorithm, block_size=4096), np.arange(3000) // 7
    noise, text = np.random.default_rng(1).integers(-(2**62), 2**62, 3000), [b"r%d" % n for n in steady]
    writer.symbols(tmp_path / "sym", [b"%d" % n for n in range(500)])
    columns = {"noise": Vector("long", noise), "sym": Enumeration(steady, attribute="p"), "text": text}
    writer.splayed(tmp_path / "t", columns)
    writer.flat(tmp_path / "f", {"text": text})
    result = read(tmp_path, batch_bytes=10_000)
    assert (result["noise"], result["sym"], result["text"]) == (noise.tolist(), list(map(str, steady)), text)
    assert read(tmp_path, "f")["text"] == text


@given(
    pool=st.lists(st.binary(max_size=200), min_size=1, max_size=20),
    picks=st.lists(st.integers(0, 99), min_size=1, max_size=200),
    form=st.sampled_from(FORMS),
    batch_bytes=st.integers(1, 3000),
)
def test_strings_arrive_whatever_the_batch_size(tmp_path_factory, pool, picks, form, batch_bytes):
    cells = [pool[pick % len(pool)] for pick in picks]
    folder = written(tmp_path_factory.mktemp("db"), form, v=cells, n=Vector("int", range(len(cells))))
    assert read(folder, batch_bytes=batch_bytes).data.to_pydict() == {
        "v": cells,
        "n": list(range(len(cells))),
    }


def test_rows_that_share_a_large_cell_do_not_swell_a_batch(tmp_path):
    large, first = b"x" * 1_200_000, b"first"
    cells = [first, large, b"far", first] + [large] * 20
    result = read(written(tmp_path, v=cells), batch_bytes=1 << 20)
    assert result["v"] == cells
    assert max(batch.nbytes for batch in result.batches) <= 2 << 20


def test_a_long_flat_string_column(tmp_path):
    cells = [b"%d" % n for n in range(150_000)]
    assert read(written(tmp_path, "flat", v=cells))["v"] == cells


@pytest.mark.parametrize("depth", [1, 5, 13])  # 13 floats make a long cell, which is padded
@pytest.mark.parametrize("batch_bytes", [300, 1 << 20])
def test_lists_of_one_length(tmp_path, depth, batch_bytes):
    levels = [[row + level / 16 for level in range(depth)] for row in range(50)]
    Writer().splayed(tmp_path / "t", {"v": [Vector("float", each) for each in levels]})
    assert read(tmp_path, batch_bytes=batch_bytes)["v"] == levels


@pytest.mark.parametrize("depth", [2, 13])
def test_a_cell_of_the_same_size_and_another_type_is_not_taken_for_its_neighbours(tmp_path, depth):
    cells = [Vector("float", [0.5] * depth) for _ in range(200)]
    cells[150] = Vector("long", [3] * depth)
    Writer().splayed(tmp_path / "t", {"v": cells})
    assert read(tmp_path)["v"] == [[0.5] * depth] * 150 + [[3.0] * depth] + [[0.5] * depth] * 49


def test_a_shorter_cell_within_the_same_padding_keeps_its_length(tmp_path):
    texts = [b"%03d" % n * 37 for n in range(9)]
    texts[4] = texts[4][:-3]
    Writer().splayed(tmp_path / "t", {"v": texts})
    assert read(tmp_path)["v"] == texts
