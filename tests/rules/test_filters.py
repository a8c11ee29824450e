import datetime
import uuid

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.rules import RowFilter, beyond_partition, normalise, partition_filter
from tests.rules.tables import columns_of, instants

DAYS = pa.array([datetime.date(2024, 1, 1), datetime.date(2024, 1, 2), datetime.date(2024, 2, 1), None])
MONTHS = pa.array([datetime.date(2024, 1, 1), datetime.date(2024, 1, 1), datetime.date(2024, 2, 1), None])
DATA = pa.record_batch(
    {
        "date": DAYS,
        "month": MONTHS,
        "sym": pa.array(["AAPL", "BRK.B", "2024.01.02,`x", None]).dictionary_encode(),
        "size": [-1, 2, 3, None],
        "flag": [True, False, True, None],
        "side": pa.array([66, 83, 66, None], pa.uint8()),
        "note": [b"a", b"\xff", "é".encode(), None],
        "guid": pa.array([uuid.UUID(int=n).bytes for n in range(4)], pa.binary(16)),
        "ts": instants("2024-01-02 09:30:00", "2024-01-02 09:30:00.000000001", "2024-01-03", None),
        "ms": instants("2024-01-02 09:30:00.001", "9999-12-31", "1970-01-01", None, unit="ms"),
        "span": pa.array([34_200 * 10**9, 34_200 * 10**9 + 1, 90_000 * 10**9, None], pa.duration("ns")),
        "lap": pa.array([34_200_000, 34_200_001, -1, None], pa.duration("ms")),
        "time": pa.array([34_200_000, 34_200_001, 0, None], pa.time32("ms")),
    }
)


def kept(where):
    row_filter = RowFilter(where, columns_of(DATA))
    return row_filter.mask(DATA.select(row_filter.inputs)).nonzero()[0].tolist()


@pytest.mark.parametrize(
    ("where", "rows"),
    [
        ("date>=2024.01.02", [1, 2]),
        ("where DATE = 2024-01-02", [1]),
        ("date = '2024.01.02' or date = '2024-01-01'", [0, 1]),
        ("date = '2024-01-02 10:00'", []),
        ("date within 2024.01.01 2024.01.31", [0, 1]),
        ("not date within (2024.01.01;2024.01.31)", [2]),
        ("date in 2024.01.01 2024.02.01", [0, 2]),
        ("month=2024.01m", [0, 1]),
        ("month in ('2024-02')", [2]),
        ("date=2024.01.02,sym=`BRK.B", [1]),
        ("size=2 or size=3, flag=1b", [2]),
        ("sym in `AAPL`BRK.B", [0, 1]),
        ("sym in `AAPL and sym in `AAPL", [0]),
        ("sym = '2024.01.02,`x'", [2]),
        ("`size` within -1 2j", [0, 1]),
        ("size in (2, 1 + 2)", [1, 2]),
        ("(size, flag) in ((3, true))", [2]),
        ("size = '2.5'", []),
        ("side = 'B'", [0, 2]),
        ("side = 83", [1]),
        ("note = 'é'", [2]),
        ("note <> 'a'", [1, 2]),
        ("guid = '00000000-0000-0000-0000-000000000002'", [2]),
        ("ts = 2024.01.02D09:30:00.000000001", [1]),
        ("ts > '2024-01-02 17:30+08:00'", [1, 2]),
        ("ts <= 2024-01-02 09:30", [0]),
        ("ts >= 2024.01.03", [2]),
        ("ts > 2024-01-02T09:30:00Z", [1, 2]),
        ("ms = '2024-01-02 09:30:00.0014'", []),
        ("ms > 2024.01.02D09:30", [0, 1]),
        ("span > 09:30", [1, 2]),
        ("span within 0D09:30:00.000000001 1D", [1]),
        ("time > 0D09:30", [1]),
        ("lap within 09:30 0D09:30:00.001", [0, 1]),
        ("lap >= '09:30:00.0000001'", [1]),
        ("CAST(lap AS TIME) = time", [0, 1]),
        ("time = span", [0]),
        ("CAST(ts AS TIME) > '09:30:00'", [1]),
        ("size IS NULL -- gaps", [3]),
        ("true", [0, 1, 2, 3]),
    ],
)
def test_rows_kept(where, rows):
    assert kept(where) == rows
    plain = normalise(where)
    assert normalise(plain) == plain
    assert kept(f"(true) AND NOT coalesce(({plain}), false)") == sorted({0, 1, 2, 3} - set(rows))


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("", "missing"),
        ("size", "not a condition"),
        ("sim = 'a'", "Did you mean 'sym'"),
        ('sym = "AAPL"', "write 'AAPL'"),
        ("sym = 'AAPL", "never closed"),
        ("sym = `", "IS NULL"),
        ("size = 2024-01-02", "compared with a number"),
        ("date = 20240102", "compared with a number"),
        ("month = 2024.01", "compared with a number"),
        ("month = 2024-01", "date or arithmetic"),
        ("date = 01/02/2024", "date or arithmetic"),
        ("date = 2024.02.30", "not on the calendar"),
        ("date = 'soon'", "soon"),
        ("date = '2024-01'", "is a month"),
        ("ts > 2024-01-02 09:30:00+08:00", "zone or arithmetic"),
        ("ts > 09:30", "time of day"),
        ("ts.date = 2024.01.02", r"CAST\(ts AS DATE\)"),
        ("date within 2024.01.01", "two values"),
        ("size > 1) OR (true", "closes nothing"),
        ("size > random()", "run to run"),
        ("CAST(sym AS INT) > 1", "AAPL"),
    ],
)
def test_mistakes_name_their_cause(where, message):
    with pytest.raises(UsageError, match=message):
        kept(where)


@pytest.mark.parametrize(
    ("where", "wanted", "beyond"),
    [
        ("date>=2024.01.02", [1, 2], None),
        ("date within 2024.01.01 2024.01.31,sym=`AAPL", [0, 1], "sym='AAPL'"),
        ("(size > 0 AND (day(date) = 1)) AND (flag OR size = 2)", [0, 2], "size > 0 AND (flag OR size = 2)"),
        (
            "date = 2024.01.02 AND flag OR size = 3",
            [0, 1, 2, 3],
            "date = DATE '2024-01-02' AND flag OR size = 3",
        ),
        ("CASE WHEN flag AND date IS NULL THEN 1 END = 1", [0, 1, 2, 3], ...),
        ("NOT (date IS NULL AND flag)", [0, 1, 2, 3], ...),
        ("sym = 'date' AND date IS NULL", [3], "sym = 'date'"),
    ],
)
def test_partitions(where, wanted, beyond):
    assert partition_filter(where)("date", DAYS).nonzero()[0].tolist() == wanted
    assert beyond_partition(where, "date") == (where if beyond is ... else beyond)
    assert kept(beyond_partition(where, None)) == kept(where)


def test_other_partition_types():
    assert partition_filter("month='2024-02'")("month", MONTHS).tolist() == [False, False, True, False]
    assert partition_filter("int within 2 3")("int", pa.array([1, 2])).tolist() == [False, True]


CONDITIONS = st.recursive(
    st.sampled_from(["date>2024.01.01", "date within 2024.01.01 2024.01.02", "flag", "size between 2 and 3"]),
    lambda inner: st.builds(
        str.format, st.sampled_from(["{} and {}", "{} OR {}", "({}) AND ({})", "not {}"]), inner, inner
    ),
    max_leaves=6,
)


@given(CONDITIONS)
def test_partitions_and_the_rest_make_the_whole(where):
    wanted = partition_filter(where)("date", DAYS)
    assert [row for row in kept(beyond_partition(where, "date") or "true") if wanted[row]] == kept(where)


@given(
    st.lists(
        st.sampled_from([*"()[],;`'- ", "in", "within", "and", "case", "end", "size", "1", "2024.01.02"])
    )
)
def test_any_text_is_a_filter_or_a_usage_error(pieces):
    try:
        rows = kept(" ".join(pieces))
    except UsageError as error:
        assert error.where.startswith("where")
    else:
        assert set(rows) <= {0, 1, 2, 3}
