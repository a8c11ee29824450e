from datetime import datetime, timedelta
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest

import ddbmigrate
from ddbmigrate.mappings.records import replace
from tests.shared_files import SHARED, needs_shared
from tests.sql.databases import ROUTES, batches_of, opened
from tests.sql.hard_values import MYSQL, POSTGRES, SQLITE, Flagged
from tests.sql.servers import MYSQL_RELEASE

pytestmark = [needs_shared, pytest.mark.mysql]
if MYSQL_RELEASE:  # MySQL cuts text at a lone surrogate as it stores it
    MYSQL = MYSQL | {"txt_surrogate": (pa.string(), ["a"])}
EXPECTED = {
    "mysql": MYSQL,
    "mysql-odbc": MYSQL,
    "postgres": POSTGRES,
    "postgresql": POSTGRES,
    "sqlite": SQLITE,
}


def system_of(route):
    return "postgres" if route == "postgresql" else route.removesuffix("-odbc")


@pytest.fixture(scope="module", params=ROUTES)
def hard(request, new_database):
    database = new_database(request.param, "hard" if "mysql" in request.param else None)
    database.run((SHARED / "cases/sql" / f"{system_of(request.param)}.sql").read_text())
    with opened(database.address) as source:
        yield request.param, source, database


def exactly(values, arrow_type):
    """Comparable, NaN and the sign of zero included."""
    return [repr(value) for value in pa.array(values, arrow_type).to_pylist()]


def check(batches, arrow_type, expected):
    values, flagged = [], {}
    for batch in batches:
        assert batch.data.schema.field("v").type == arrow_type
        for flaw in batch.flaws.get("v", ()):
            for row, original in zip(flaw.rows, flaw.originals.to_pylist(), strict=True):
                flagged[len(values) + row] = (flaw.kind, original)
        values += batch.data["v"].to_pylist()
    accepted = [value.accepted if isinstance(value, Flagged) else value for value in expected]
    assert flagged == {row: value[:2] for row, value in enumerate(expected) if isinstance(value, Flagged)}
    same = exactly(values, arrow_type) == exactly(accepted, arrow_type)
    assert same, str(values)[:500]


def test_every_table_read_whole(hard, subtests):
    route, source, _ = hard
    assert source.table_names() == sorted(EXPECTED[route])
    for name, (arrow_type, expected) in EXPECTED[route].items():
        with subtests.test(name):
            check(batches_of(source, source.table(name)), arrow_type, [*expected, None])


def test_a_drivers_rows_agree_with_the_servers_totals(hard):
    route, _, database = hard
    with opened(database.address) as source:
        source.check_reads()
        for name, (_, expected) in EXPECTED[route].items():
            assert (
                sum(len(batch.data) for batch in batches_of(source, source.table(name))) == len(expected) + 1
            )


def test_the_servers_summary_has_each_columns_ends(hard, subtests):
    route, source, _ = hard
    for name, (arrow_type, expected) in EXPECTED[route].items():
        with subtests.test(name):
            summary = source.summary(source.table(name), ["v"])
            assert summary.rows == len(expected) + 1
            if "v" not in summary.columns or any(
                isinstance(value, Flagged) or value != value for value in expected
            ):
                continue
            nulls, extremes = summary.columns["v"]
            found = extremes.data["v"].to_pylist()
            if arrow_type in (pa.string(), pa.binary()):
                sizes = [len(value.encode() if isinstance(value, str) else value) for value in expected]
                found, expected = [len(value) for value in found[:2]], [min(size, 1 << 20) for size in sizes]
            assert (nulls, found) == (1, [min(expected), max(expected)])


def test_every_table_read_row_by_row(hard, subtests):
    route, source, _ = hard
    for name, (arrow_type, expected) in EXPECTED[route].items():
        table = source.table(name)
        for row, value in enumerate(expected, 1):
            locator = {"key": ["id"], "after": [str(row - 1)], "through": [str(row)]}
            with subtests.test(f"{name} {row}"):
                check(
                    batches_of(source, table, [replace(table.slices[0], locator=locator)]),
                    arrow_type,
                    [value],
                )


# The tables that stop a load, with how many values of each kind are at stake.
EMPTY = {"empty-text": 1}
FINDINGS = {
    "mysql": {
        "f64": {"range": 1},
        "dtm": {"range": 2},
        "dt_zero": {"invalid-date": 3},
        "dtm_zero": {"invalid-date": 3},
        "ts_zero": {"invalid-date": 1},
        "txt_gbk": {"encoding": 1},
        **({} if MYSQL_RELEASE else {"txt_surrogate": {"encoding": 1}}),
        **dict.fromkeys(("en", "st", "txt_utf8", "blb"), EMPTY),
    },
    "postgres": {
        "dec_nan": {"unparsable": 1},
        "dt_odd": {"infinity": 2, "range": 2},
        "dtm": {"range": 2},
        "dtm_inf": {"infinity": 2},
        "arr": {"null-array": 1},
        **dict.fromkeys(("txt_utf8", "blb"), EMPTY),
    },
    "sqlite": {
        "mixed": {"unparsable": 4},
        "untyped": {"mixed": 2, "encoding": 1},
        "dec18_4": {"precision": 1},
        "dt": {"invalid-date": 1, "unparsable": 1, "precision": 1},
        "dtm": {"unparsable": 2},
        "txt_bad": {"encoding": 1},
        **dict.fromkeys(("txt_utf8", "blb"), EMPTY),
    },
}


def same_value(stored, source):
    """Whatever type the column had to take."""
    match stored, source:
        case int(), timedelta():
            return timedelta(microseconds=stored) == source
        case datetime(), datetime():
            return stored == source.replace(tzinfo=None)
        case bytes(), str() if stored != source.encode():  # the stand-in server gives a UUID as its bytes
            return stored == UUID(source).bytes
        case bytes(), str():
            return stored == source.encode()
        case (str(), Decimal()) | (Decimal(), str()):
            return Decimal(stored) == Decimal(source)
        case UUID(), str():
            return stored == UUID(source)
        case float(), _:
            return repr(stored) == repr(float(source))
    return stored == source


def test_every_value_reaches_the_target_or_is_a_finding(hard, destination, subtests):
    route, _, database = hard
    findings = FINDINGS[system_of(route)]
    with pytest.raises(ddbmigrate.UndecidedError) as stopped:
        ddbmigrate.load(database.address, destination.address)
    found = {}
    for finding in stopped.value.findings:
        kinds = found.setdefault(finding.table, {})
        kinds[finding.kind] = kinds.get(finding.kind, 0) + finding.count
    assert found == findings

    clean = [name for name in EXPECTED[route] if name not in findings]
    ddbmigrate.load(database.address, destination.address, table=clean)
    for name in clean:
        stored = destination.rows(name).sort_by("id")["v"].to_pylist()
        with subtests.test(name):
            pairs = zip(stored, [*EXPECTED[route][name][1], None], strict=True)
            assert [row for row, pair in enumerate(pairs) if not same_value(*pair)] == []
