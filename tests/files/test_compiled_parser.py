"""Large delimited files go through a compiled parser, and with known types are not copied to disk."""

import datetime as dt
import os
import random
import tempfile
import threading
from contextlib import ExitStack
from decimal import Decimal
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ddbmigrate
from ddbmigrate.connectors.files import scanning, scratch
from ddbmigrate.connectors.files.formats import delimited, typed_cells
from ddbmigrate.connectors.files.inference import times
from ddbmigrate.connectors.files.inference.profile import Form
from ddbmigrate.mappings.errors import SourceError
from tests.files.reading import opened, read, read_table, write


def as_if_large(block_bytes=1 << 20):
    stack = ExitStack()
    for module, name, value in (
        (delimited, "COMPILED_FROM_BYTES", 0),
        (scanning, "OUTLINED_FROM_BYTES", 0),
        (scanning, "SMALL_FILE_BYTES", 100),
        (times, "COMPILED_FROM_ROWS", 0),
        (scratch, "MEMORY_BYTES", 0),
        (delimited, "FEWEST_COMPILED_BYTES", 1),
        (delimited, "BLOCK_BYTES", block_bytes),
    ):
        stack.enter_context(mock.patch.object(module, name, value))
    return stack


def without_temporary_files():
    return mock.patch.object(tempfile, "TemporaryFile", side_effect=AssertionError("a temporary file"))


def read_with_known_types(path, **options):
    with opened(path, **options) as source:
        (name,) = source.table_names()
        source.expect(name, {"absent": "digits"})
        return read_table(source, name)


def outcome(path, **options):
    try:
        found = read_with_known_types(path, **options)
    except SourceError as error:
        return str(error)
    types = ["string" if name.startswith("dictionary") else name for name in found.types]
    return types, [column.cast("string").to_pylist() for column in found.data], found.flaws, found.notes


DAYS = st.dates().map(dt.date.isoformat)
MOMENTS = st.builds(
    lambda moment, mark, digits: (moment.isoformat(mark, "microseconds") + "789")[
        : 19 + digits + bool(digits)
    ],
    st.datetimes(dt.datetime(1660, 1, 1), dt.datetime(2280, 1, 1)),
    st.sampled_from("T "),
    st.sampled_from([0, 1, 3, 6, 9]),
)
WHOLES = st.integers(1, 19).flatmap(lambda digits: st.integers(-(10**digits), 10**digits)).map(str)
FRACTIONS = st.builds(
    "{}.{}".format, st.integers(-(10**8), 10**8), st.text("0123456789", min_size=1, max_size=9)
)
WORDS = st.sampled_from(["x", "价", '"a,b"', '"a""b"', '""', '"a\r\nb"', "a" * 70, "a" * 69 + "b"])
ODD = ["007", "-0.0", "1.", ".5", "-", "1e3", "+1", " 1", "NA", 'a"b', "2023-02-29", "2024-13-01", "24:00:00"]
ODD += [
    "2024-01-02 10:00:60",
    "2024-01-02 10:00",
    "10:00:00.",
    "10;00:00",
    "1" * 25,
    "2024-01/02",
    "1,2",
    '"7"',
    "-0",
    "1.5e",
    "1.234e2",
    "1e-400",
    "1..2",
    "0.30000000000000005",
    "9223372036854775808",
]
COLUMNS = [
    WHOLES,
    st.floats(-1e17, 1e17).map(repr),
    FRACTIONS | st.integers(-99, 99).map(str),
    st.sampled_from(["1.250", "12", "-999.000", "0.125"]),
    DAYS,
    DAYS.map(lambda day: day.replace("-", "/")),
    MOMENTS,
    st.times().map(str),
    WORDS,
]


@st.composite
def tables(draw):
    rows = draw(st.integers(1, 8))
    columns = []
    for values in draw(st.lists(st.sampled_from(COLUMNS), min_size=2, max_size=4)):
        columns.append(draw(st.lists(st.one_of(*[values] * 4, st.just("")), min_size=rows, max_size=rows)))
    if draw(st.booleans()):
        draw(st.sampled_from(columns))[draw(st.integers(0, rows - 1))] = draw(st.sampled_from(ODD))
    separator, end = draw(st.sampled_from(",;\t")), draw(st.sampled_from(["\n", "\r\n", "\r", "\n\n"]))
    lines = [separator.join(row) for row in ["abcd"[: len(columns)], *zip(*columns, strict=True)]]
    return draw(st.sampled_from(["", "\ufeff"])) + end.join(lines) + draw(st.sampled_from(["", end]))


@settings(max_examples=int(os.environ.get("EXAMPLES", 200)), deadline=None)
@given(tables(), st.sampled_from([{}, {}, {"null": "12"}, {"decimal": "."}, {"trim": "true"}]))
def test_the_compiled_parser_gives_what_arrow_gives(tmp_path_factory, content, options):
    path = write(tmp_path_factory.getbasetemp() / "compiled.csv", content)

    expected = outcome(path, **options)
    with as_if_large():
        assert outcome(path, **options) == expected


ODD_LINES = [
    "",
    "1",
    "1,2,3,4",
    ",,",
    "n,x,s",
    '7,1.5,a"b',
    '7,1.5,"a',
    "7,x,y",
    "\ufeff7,1,",
    "Total,9.5,",
    "# end",
]


@pytest.mark.parametrize("seed", range(int(os.environ.get("EXAMPLES", 60))))
def test_a_long_file_gives_the_same_rows_and_line_numbers_however_it_is_read(tmp_path, seed):
    chance = random.Random(seed)
    words = chance.choice([["ab", ""], ["é", '"a,""b"', '"a\nb"', '"\r\n\n"'], ["a" * 150] * 9 + ["a"]])
    lines = [
        "n,x,s",
        *(f"{n},{n / 4},{chance.choice(words) if n < 700 or seed % 2 else 1}" for n in range(1200)),
    ]
    for _ in range(chance.randrange(4)):
        lines.insert(chance.choice([len(lines), chance.randrange(500, 1200)]), chance.choice(ODD_LINES))
    content = chance.choice(["", "\ufeff"]) + chance.choice(["\n", "\n", "\r\n", "\r"]).join(lines)
    path = write(tmp_path / "t.csv", content + chance.choice(["", "\n"]))
    expected = outcome(path)
    with as_if_large(chance.choice([500, 1000, 3000])):
        assert outcome(path) == expected


def spelt_numbers(random, count):
    """Yield doubles as programs print them, and numbers whose last digit a double may not give back."""
    for _ in range(count):
        value = random.uniform(-10, 10) * 10.0 ** random.randint(-25, 14)
        digits = random.randint(1, 17)
        yield random.choice([repr(value), f"{value:.{digits}e}", f"{value:.{digits}f}", f"{value:.17G}"])
        whole, fraction = (random.randrange(10 ** random.randint(1, most)) for most in (9, 11))
        yield f"{whole}.{fraction:0{random.randint(1, 12)}}"


def test_the_compiled_loop_takes_only_numbers_that_a_double_gives_back():
    taken = 0
    for spelt in spelt_numbers(random.Random(1), 5000):
        cell = np.array([len(spelt)])
        values, _ = typed_cells.column_of_cells(typed_cells.join([spelt.encode()]), cell, 0, Form.TYPED)
        if values.type == pa.float64():
            taken += 1
            digits = len(Decimal(spelt).normalize().as_tuple().digits)
            assert repr(values[0].as_py()) == repr(float(spelt))
            assert Decimal(f"{float(spelt):.{digits - 1}e}") == Decimal(spelt)
    assert taken > 7000


def test_doubles_as_python_prints_them_arrive_intact(tmp_path):
    numbers = random.Random(2)
    values = [numbers.gauss(0, 10.0 ** numbers.randint(-9, 9)) for _ in range(5000)]
    path = write(tmp_path / "t.csv", "n,x\n" + "".join(f"{2**62 + n},{x!r}\n" for n, x in enumerate(values)))
    with as_if_large():
        assert read(path).values == {"n": [2**62 + n for n in range(5000)], "x": values}


@pytest.mark.parametrize(
    "spelling",
    [
        "{0.day}/{0.month}/{0.year} {0.hour}:{0:%M:%S}",
        "{0:%m-%d-%Y %I:%M:%S.%f %p}",
        "{0.year}.{0.month}.{0.day}T{0:%I:%M:%S}{0:%p}",
        "{0:%d %b %Y %H:%M:%S}",
    ],
)
def test_other_spellings_of_times_in_a_large_file(tmp_path, spelling):
    numbers, ticks = random.Random(3), 10**6 if "%f" in spelling else 1
    moments = [
        dt.datetime(1900, 1, 1) + dt.timedelta(microseconds=numbers.randrange(2**33 * ticks) * 10**6 // ticks)
        for _ in range(500)
    ]
    path = write(tmp_path / "t.csv", "n,at\n1,\n" + "".join(f"1,{spelling.format(m)}\n" for m in moments))
    with as_if_large():
        assert read(path).values["at"] == [None, *moments]


def numerals(*usual):
    return st.sampled_from([*usual * 8, "", "0", "00", "13", "24", "31", "60", "007", "0000", "9999", "x"])


LOOSE_DAYS = st.tuples(
    numerals("1", "02", "12"), st.sampled_from("--//..,"), numerals("1", "02", "11", "29"), st.just("/")
).map("".join)
LOOSE_CLOCKS = st.tuples(
    numerals("9", "09", "12"),
    st.just(":"),
    numerals("00", "59"),
    st.sampled_from(["", "", ":07", ":59.5", ":00.123456789"] * 4 + [":60", ":7", ":07.", ":07,5", ".5"]),
    st.sampled_from(["", "", "", " PM", "am"] * 4 + ["Z", " ", " XM", "  PM", "M"]),
).map("".join)
THEN_CLOCKS = st.just("") | st.builds(str.__add__, st.sampled_from(" " * 5 + "TD_"), LOOSE_CLOCKS)
LOOSE_TIMES = {
    "clock": LOOSE_CLOCKS,
    "ymd": st.builds(
        "{0}-{1}{2}".format, numerals("2024", "1500"), LOOSE_DAYS.map(lambda s: s[:-1]), THEN_CLOCKS
    ),
    **dict.fromkeys(
        ["dmy", "mdy"], st.builds("{}{}{}".format, LOOSE_DAYS, numerals("2024", "2300"), THEN_CLOCKS)
    ),
}


@pytest.mark.parametrize("spelling", LOOSE_TIMES)
@settings(max_examples=int(os.environ.get("EXAMPLES", 150)), deadline=None)
@given(st.data())
def test_the_compiled_loop_reads_times_as_the_patterns_do(spelling, data):
    text = pa.array([None, *data.draw(st.lists(LOOSE_TIMES[spelling], min_size=1, max_size=2))], pa.string())
    expected = times.read(text, spelling)
    with as_if_large():
        assert times.read(text, spelling) == expected


def trades(rows):
    start = dt.datetime(2024, 1, 30)
    return {
        "time": [start + dt.timedelta(seconds=n * 40, milliseconds=n % 1000) for n in range(rows)],
        "sym": [None if n % 97 == 0 else f'S"{n % 7}' for n in range(rows)],
        "price": [n / 8 for n in range(rows)],
        "size": [None if n % 5 == 0 else -n for n in range(rows)],
        "code": [f"{(600_000 + n) % 620_000:06}" for n in range(rows)],
        "due": [dt.date(2024, 1, 13 + n % 15) for n in range(rows)],
    }


def write_trades(path, rows):
    lines = ["time,sym,price,size,code,due"]
    for time, sym, price, size, code, due in zip(*trades(rows).values(), strict=True):
        quoted = '"{}"'.format(sym.replace('"', '""')) if sym else ""
        lines.append(f"{time:%Y-%m-%d %H:%M:%S.%f},{quoted},{price},{size or ''},{code},{due:%d/%m/%Y}")
    return write(path, "\r\n".join(lines))


def test_a_load_with_known_types_makes_no_temporary_file(tmp_path):
    path = write_trades(tmp_path / "trades.csv", 25_000)
    with as_if_large(1 << 17), without_temporary_files():
        ddbmigrate.load(path, tmp_path / "stage", type={"size": "LONG"})
    found = pq.read_table(tmp_path / "stage" / "trades").sort_by("price")
    assert found.select(list(trades(0))).to_pydict() == trades(25_000)


def test_a_sync_of_another_file_makes_no_temporary_file(tmp_path):
    write_trades(tmp_path / "in" / "trades_1.csv", 25_000)
    ddbmigrate.load(tmp_path / "in", tmp_path / "stage")
    write(tmp_path / "in" / "trades_2.csv", "time,sym,price,size,code,due\n2025-01-01 00:00:00,A,1.5,2,7,\n")
    with as_if_large(), without_temporary_files():
        ddbmigrate.sync(tmp_path / "in", tmp_path / "stage", settle=0)
    assert ddbmigrate.verify(tmp_path / "in", tmp_path / "stage").tables[0].source_rows == 25_001


def test_a_load_into_a_table_of_another_source_makes_no_temporary_file(tmp_path, destination):
    first = write(
        tmp_path / "first" / "trades.csv",
        "time,sym,price,size,code,due\n2025-01-01 00:00:00.000001,A,1.5,2,07,2025-01-02\n",
    )
    ddbmigrate.load(first, destination.address)
    with as_if_large(), without_temporary_files():
        done = ddbmigrate.load(
            write_trades(tmp_path / "trades.csv", 3000), destination.address, mode="append"
        )
    assert done.tables[0].rows_in_target == 3001


def test_a_short_first_block_does_not_keep_repeated_text_from_a_dictionary(tmp_path):
    names = [f"S{n % 5000}" for n in range(100_000)]
    path = write(tmp_path / "t.csv", "n,sym\n" + "".join(f"100000000000,{name}\n" for name in names))
    with as_if_large():
        found = read(path)
    assert found.types[1].startswith("dictionary")
    assert found.values["sym"] == names


@pytest.mark.parametrize("missing", ["", "NA"])
def test_decimals_of_many_digits_keep_them_all(tmp_path, missing):
    chance = random.Random(4)
    values = [Decimal(chance.randint(-(10**25), 10**25)).scaleb(-chance.randint(0, 9)) for _ in range(3000)]
    lines = [f"1,{missing}\n", *(f"1,{value:f}\n" for value in values)]
    with as_if_large(1 << 14):
        found = read(write(tmp_path / "t.csv", "n,x\n" + "".join(lines)))
    assert found.types[1] == "decimal128(34, 9)"
    assert found.values["x"] == [None, *values]


def test_empty_columns_count_towards_the_size_of_a_batch(tmp_path):
    names = [f"c{n}" for n in range(100)]
    path = write(tmp_path / "t.csv", ",".join(names) + "\n" + ("1," + "," * 98 + "2\n") * 2000)
    with opened(path) as source:
        source.expect("t", {})
        table = source.table("t")
        rows = [len(batch.data) for batch in source.read(table, table.slices[0], names, batch_bytes=80_000)]
    assert (sum(rows), max(rows)) == (2000, 100)


def test_a_plan_from_outlines_is_the_plan_from_rows(tmp_path):
    path = write_trades(tmp_path / "trades.csv", 25_000)

    def planned():
        (table,) = ddbmigrate.load(path, tmp_path / "stage", dry_run=True).tables
        return table.plan

    expected = planned()
    with as_if_large(1 << 17):
        assert planned() == expected


@pytest.mark.parametrize("change", ["value", "cut", "append"])
def test_text_that_is_read_again_must_be_the_same(tmp_path, change):
    content = "a,b\n" + "".join(f"{n},x\n" for n in range(100))
    path = write(tmp_path / "t.csv", content)
    with as_if_large(), opened(path) as source:
        source.expect("t", {"a": "number"})
        source.table("t")
        before = path.stat()
        write(
            path,
            {"value": content.replace("77", "78"), "cut": content[:-10], "append": content + "1,y\n"}[change],
        )
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        if change == "append":
            assert read_table(source, "t").values["a"] == list(range(100))
        else:
            with pytest.raises(SourceError, match="changed during the run"):
                read_table(source, "t")


@pytest.mark.parametrize("block_bytes", [1 << 16, 1 << 17, 1 << 22])
def test_the_note_names_the_first_odd_value_however_the_file_is_cut(tmp_path, block_bytes):
    values = [*range(30_000), "pending", *range(5), *["void"] * 30_000]
    path = write(tmp_path / "t.csv", "n,amount\n" + "".join(f"{n},{v}\n" for n, v in enumerate(values)))
    with as_if_large(block_bytes):
        assert read(path).notes == "column amount is text, because among its numbers or dates is: pending"


@pytest.mark.parametrize("jobs", [1, 2])
def test_jobs_bound_the_threads_that_parse(tmp_path, jobs):
    path = write_trades(tmp_path / "trades.csv", 25_000)
    parse, at_once, most = delimited.delimited_cells.parse, set(), []

    def counted(*arguments):
        at_once.add(threading.get_ident())
        threading.Event().wait(0.005)
        most.append(len(at_once))
        at_once.discard(threading.get_ident())
        return parse(*arguments)

    with as_if_large(1 << 16), mock.patch.object(delimited.delimited_cells, "parse", counted):
        ddbmigrate.load(path, tmp_path / "stage", type={"size": "LONG"}, jobs=jobs)
    assert max(most) == jobs
