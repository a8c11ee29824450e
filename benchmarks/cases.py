"""The cases. To add one, name its input, its target, and its rivals with their goals."""

from dataclasses import replace
from functools import partial

from benchmarks.case import WITHIN, Case, Ours, Peer
from benchmarks.inputs import files, kdb, mysql, postgres
from benchmarks.targets import loaded_paced, loaded_stage, paced, server, stage

M = 1_000_000

TICKS = partial(kdb.database, rows=50 * M)
BULK_LOG = partial(kdb.log, rows=20 * M, per_message=1000)
USUAL = Peer("numpy, pandas, SDK with symbols declared", "kdb_to_server:usual", goal=10)
ON_ARROW = Peer("numpy, Arrow-backed frames, SDK", "kdb_to_server:arrow_backed", goal=2)
COPY = Peer("limit: files to a socket", "limits:copy_files", writes=False, counts_bytes=True)
TO_PARQUET = Peer("numpy, pandas, Parquet", "kdb_to_parquet:write", goal=2)
COMPARE = Peer("pandas: load, sort, compare", "kdb_to_parquet:compare", goal=2)
REPLAY = Peer("plain Python reader, SDK", "kdb_log:load", goal=20, fraction=0.1)
FROM_DATABASE = Ours(label="our load from a database", goal=0.5, reads_twin=True)
ONE_WORKER = Ours(options={"jobs": 1}, label="ours, -j 1")

KDB = [
    Case("kdb", TICKS, server, (USUAL, ON_ARROW, COPY)),
    Case("kdb-stage", TICKS, stage, (TO_PARQUET,)),
    Case("kdb-memory", TICKS, server, ours=ONE_WORKER, peak_goal=512),
    Case(
        "kdb-memory-one-day",
        partial(TICKS, days=1),
        server,
        ours=ONE_WORKER,
        peak_goal=512,
        same_peak_as="kdb-memory",
    ),
    Case("kdb-gzip", partial(kdb.database, rows=10 * M, compress="gzip"), server, (USUAL, ON_ARROW)),
    Case("kdb-lz4", partial(kdb.database, rows=10 * M, compress="lz4"), server, (USUAL, ON_ARROW)),
    Case("kdb-nested", partial(kdb.database, rows=10 * M, table="book"), server, (ON_ARROW,)),
    Case("kdb-small", partial(kdb.database, rows=100_000), server, (USUAL, ON_ARROW)),
    Case("kdb-log-rows", partial(kdb.log, rows=10 * M, per_message=1), server, (REPLAY,)),
    Case("kdb-log-bulk", BULK_LOG, server, (FROM_DATABASE,)),
    Case("kdb-log-memory", BULK_LOG, server, ours=ONE_WORKER, peak_goal=512),
    Case("audit", TICKS, server, (Ours(label="our load", goal=1),), Ours("audit")),
    Case("verify", partial(kdb.database, rows=10 * M), loaded_stage, (COMPARE,), Ours("verify")),
]

NARROW, WIDE = (partial(mysql.table, name=name, rows=10 * M) for name in ("narrow", "wide"))
READ_SQL = partial(Peer, "pandas.read_sql, SDK", "mysql_pandas:load", goal=10)
CREATE_AND_LOAD = Peer(
    "pandas.read_sql, SDK, creating its tables", "mysql_pandas:create_and_load", 1.5, creates_tables=True
)
TABLES_TO_PARQUET = Peer("pandas.read_sql, to Parquet", "mysql_to_parquet:write", goal=1)
CONNECTORX = Peer("connectorx, SDK", "mysql_connectorx:load", goal=2, fraction=0.3)
PSQL = Peer("limit: psql copying the table out", "limits:copy_out", goal=WITHIN, writes=False)
DUMP = Peer("limit: the mariadb client's dump", "limits:dump", goal=WITHIN, writes=False)
DLT = Peer("dlt on connectorx", "mysql_dlt:load", goal=2)
PYODBC = Peer("pyodbc, SDK", "odbc:load", goal=3, fraction=0.03)
ARROW_ODBC = Peer("arrow-odbc, SDK", "odbc_arrow:load", goal=2)
ARROW_ODBC_TO_PARQUET = Peer("arrow-odbc, to Parquet", "odbc_arrow:to_parquet", goal=1)

SQL = [
    Case("mysql-narrow", NARROW, server, (READ_SQL(fraction=0.03), CONNECTORX, DUMP)),
    Case("mysql-wide", WIDE, server, (READ_SQL(fraction=0.02), CONNECTORX, DUMP)),
    Case("mysql-narrow-stage", NARROW, stage, (DLT, replace(DUMP, goal=1 / 1.1))),
    Case("mysql-wide-stage", WIDE, stage, (DLT, replace(DUMP, goal=1 / 1.1))),
    Case("postgresql", partial(postgres.table, rows=10 * M), server, (CONNECTORX, PSQL)),
    Case("postgresql-stage", partial(postgres.table, rows=10 * M), stage, (PSQL,)),
    Case("odbc", partial(NARROW, odbc=True), server, (PYODBC, ARROW_ODBC)),
    Case("odbc-stage", partial(NARROW, odbc=True), stage, (ARROW_ODBC_TO_PARQUET,)),
    Case("mysql-500-tables", partial(mysql.small_tables, tables=500), server, (CREATE_AND_LOAD,)),
    Case("mysql-300-tables-stage", partial(mysql.small_tables, tables=300), stage, (TABLES_TO_PARQUET,)),
]


def _feeding(label: str, reader: str) -> Peer:
    return Peer(f"{label}, SDK", "files:load", goal=2, reader=reader)


def _by(function: str, *libraries: str) -> tuple[Peer, ...]:
    return tuple(_feeding(name, f"read_{name}:{function}") for name in libraries)


def _format(extension: str, rows: int, *peers: Peer, variant: str = "") -> Case:
    source = partial(files.one, extension=extension, rows=rows, shuffled=variant == "-shuffled")
    return Case(extension + variant, source, stage if variant == "-stage" else server, peers)


def _reading(reader: str) -> dict[str, str]:
    """Return the keywords of a peer that parses a file, where the parser's time does not decide the goal."""
    return {"reader": f"benchmarks.peers.{reader}"}


def _to_stage(extension: str) -> Case:
    peer = Peer("pyarrow, to Parquet", "files:to_parquet", 1, _reading(f"read_pyarrow:{extension}"))
    return _format(extension, 10 * M, peer, variant="-stage")


CSV_LOADERS = [
    Peer(f"{name}, SDK", "files:load", None, _reading(f"read_{name}:csv")) for name in ("pandas", "pyarrow")
]
CSV_PARSER = Peer(
    "limit: parsing alone, by pyarrow", "limits:parse", WITHIN, _reading("read_pyarrow:csv"), writes=False
)

FILES = [
    _format("csv", 10 * M, *CSV_LOADERS, CSV_PARSER),
    Case(
        "csv-planned",
        partial(files.planned_csv, rows=10 * M),
        server,
        (replace(CSV_PARSER, goal=1 / 1.15),),
        Ours(reads_twin=True),
    ),
    _format("csv", 10_000, _feeding("pyarrow", "read_pyarrow:csv"), variant="-small"),
    _to_stage("csv"),
    _format("parquet", 10 * M, *_by("parquet", "pyarrow", "polars")),
    _format("parquet", 10 * M, _feeding("pyarrow", "read_pyarrow:parquet"), variant="-shuffled"),
    _to_stage("parquet"),
    Case(
        "parquet-memory-long-text",
        partial(files.long_text, rows=20_000),
        server,
        ours=ONE_WORKER,
        peak_goal=512,
    ),
    Case("parquet-memory-long-text-all-jobs", partial(files.long_text, rows=20_000), server, peak_goal=512),
    Case("parquet-memory-wide", partial(files.wide, rows=200_000), server, ours=ONE_WORKER, peak_goal=512),
    _format("jsonl", M, _feeding("pyarrow", "read_pyarrow:json_lines")),
    _format("xml", 100_000, _feeding("pandas on lxml", "read_pandas:xml")),
    _format("orc", 2 * M, _feeding("pyarrow", "read_pyarrow:orc")),
    _format("arrow", 2 * M, _feeding("pyarrow", "read_pyarrow:ipc")),
    _format("bson", 300_000, _feeding("pymongo", "read_pandas:bson_file")),
    _format("h5", 2 * M, _feeding("pandas on PyTables", "read_pandas:hdf5")),
    _format("xlsx", 100_000, _feeding("pandas on calamine", "read_pandas:xlsx")),
    _format("dbf", 200_000, _feeding("dbfread", "read_pandas:dbf")),
    Case(
        "delivery-5000-files",
        partial(files.delivery, files=5000),
        server,
        (_feeding("tarfile and pyarrow", "read_pyarrow:gbk_archive"),),
    ),
    Case(
        "csv-10000-files",
        partial(files.small_csv, files=10_000),
        server,
        (_feeding("pyarrow", "read_pyarrow:csv_folder"), _feeding("polars", "read_polars:csv_folder")),
    ),
]

POOLED = "numpy, Arrow-backed frames, SDK's PartitionedTableAppender"


def _on_model(gigabits: int) -> list[Case]:
    target, loaded = (partial(each, gigabits=gigabits) for each in (paced, loaded_paced))
    appender = Peer(POOLED, "kdb_to_server:pooled", goal=2)
    from_mysql = Peer(
        "connectorx, SDK's PartitionedTableAppender", "mysql_connectorx:load", 2, {"pooled": True}
    )
    compare = Peer("SDK on a pool, pandas: sort, compare", "kdb_from_server:compare", goal=2)
    name, paced_once = f"model-{gigabits}g", partial(Case, runs=1)
    return [
        paced_once(f"{name}-one-day", partial(TICKS, days=1), target, (appender,)),
        paced_once(f"{name}-50-days", partial(kdb.database, rows=20 * M, days=50), target, (appender,)),
        paced_once(f"{name}-mysql", partial(NARROW, rows=2 * M), target, (from_mysql,)),
        # The model builds a contender's replies in its first run, and only the second has its true pace.
        Case(
            f"{name}-verify", partial(kdb.database, rows=10 * M), loaded, (compare,), Ours("verify"), runs=2
        ),
    ]


CASES = [*KDB, *SQL, *FILES, *_on_model(1), *_on_model(10)]

# Measurements of their own shape, which ignore --scale. Each is a module with `measure() -> list[Figure]`.
FIGURES = {"sync-idle": "idle_sync", "sync-sql": "sql_sync", "sync-mqtt": "feeds", "dask": "cluster"}
