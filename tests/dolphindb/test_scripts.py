import pytest
from hypothesis import given
from hypothesis import strategies as st

from ddbmigrate.connectors.dolphindb import literals, scripts
from ddbmigrate.connectors.dolphindb.decode import as_list
from ddbmigrate.mappings.design import Column, Level, Scheme, Scope, TableDesign
from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.types import DATE, MINUTE, MONTH, STRING, DdbType
from tests.contract.tables import BY_DAY, BY_SYMBOL_HASH, columns, created, ticks

HOSTILE = '");dropDatabase("dfs://x\\\n'


@pytest.mark.parametrize(
    ("name", "stored", "spelled"),
    [
        ("CHAR", -5, "-5c"),
        ("SHORT", 122, "122h"),
        ("DATE", 19_753, "2024.01.31"),
        ("DATE", -719_162, "date(-719162)"),
        ("MONTH", 24_288, "2024.01M"),
        ("MINUTE", 570, "09:30m"),
        ("MINUTE", 1440, "minute(1440)"),
        ("TIME", 1, "00:00:00.001"),
        ("DATEHOUR", 5, "datehour(5)"),
        ("DATETIME", -1, "1969.12.31T23:59:59"),
        ("NANOTIMESTAMP", 0, "1970.01.01T00:00:00.000000000"),
    ],
)
def test_literals(name, stored, spelled):
    assert literals.value(stored, DdbType.parse(name)) == spelled


@pytest.mark.parametrize(
    ("name", "level", "key", "terms"),
    [
        ("DATE", BY_DAY, 19_723, ["c = 2024.01.01"]),
        ("DATE", Level("VALUE", MONTH), 24_299, ["c >= 2024.12.01", "c < 2025.01.01"]),
        ("TIMESTAMP", BY_DAY, -1, ["c >= 1969.12.31T00:00:00.000", "c < 1970.01.01T00:00:00.000"]),
        ("SYMBOL", BY_SYMBOL_HASH, 3, ["partition(c,3)"]),
        # The next partition's first value is outside the column's type.
        ("NANOTIMESTAMP", BY_DAY, 106_751, ["c >= 2262.04.11T00:00:00.000000000"]),
        ("DATETIME", Level("RANGE", DATE, (0, 10, 40_000)), 1, ["c >= 1970.01.11T00:00:00"]),
        ("TIME", Level("VALUE", MINUTE), 1439, ["c >= 23:59:00.000"]),
    ],
)
def test_a_scope_is_bounded_in_the_columns_own_type(name, level, key, terms):
    design = TableDesign("t", columns(c=name), Scheme("OLAP", (level,)), partition_columns=("c",))
    assert scripts.scope_terms(design, Scope(0, key)) == terms


def test_the_script_for_a_new_database(target, database):
    design = ticks(engine="TSDB", levels=(BY_DAY, BY_SYMBOL_HASH), partition_columns=("day", "sym"))
    assert target.script(replace(design, sort_key_buckets=(7,))).splitlines() == [
        'mig_1=database("",VALUE,[2024.01.01,2024.01.02]); mig_2=database("",HASH,[SYMBOL,10]); '
        f'database("dfs://{database}",COMPO,[mig_1,mig_2],engine="TSDB",atomic="TRANS"); true',
        f'createPartitionedTable(dbHandle=database("dfs://{database}"),'
        'table=table(1:0,["day","sym","seq","price"],["DATE","SYMBOL","LONG","DOUBLE"]),tableName="trade",'
        'partitionColumns=["day","sym"],sortColumns=["sym","seq"],keepDuplicates=ALL,'
        "sortKeyMappingFunction=[hashBucket{,7}]); true",
    ]


def test_any_text_stays_text(target):
    @given(st.text(st.sampled_from("\"'\\\n\r\t;`/*{}é ")) | st.text().filter(lambda text: "\0" not in text))
    def check(text):
        assert as_list(target.server.run(literals.text(text))) == [text]

    check()


@pytest.mark.parametrize("name", ["a\0b", "a\udcffb"])
def test_text_that_no_literal_can_hold_is_refused(target, name):
    with pytest.raises(UsageError, match="NUL character or bytes"):
        target.describe("", name)


def test_hostile_comments_and_partition_values_stay_text(server, target, database):
    scheme = Scheme("OLAP", (Level("LIST", STRING, lists=((HOSTILE,), ("b",))),))
    design = TableDesign("t", (Column("k", STRING, HOSTILE),), scheme, partition_columns=("k",))
    assert created(target, design, [(HOSTILE,)]) == target.describe("", "t")
    assert target.describe("", HOSTILE) is None
    assert server.rows(database, "t").to_pylist() == [{"k": HOSTILE}]


@pytest.mark.parametrize("name", [HOSTILE, "mig_b", "a b"])
def test_a_shared_table_needs_a_plain_name(name):
    with pytest.raises(UsageError):
        scripts.count("", name, [])
