"""A test's own database on each kind of server, and a plain way to read a source whole."""

import sqlite3
from contextlib import closing

import pyarrow as pa

from ddbmigrate.connectors.access import Access
from ddbmigrate.connectors.registry import open_source
from ddbmigrate.mappings.records import replace

SERVERS = ("mysql", "mysql-odbc", "postgres", "postgresql")
ROUTES = (*SERVERS, "sqlite")


class MariaDbDatabase:
    def __init__(self, server, name, by_odbc):
        server.run(f"CREATE DATABASE IF NOT EXISTS {name}")
        self.server, self.name = server, name
        self.address = server.odbc_address(name) if by_odbc else server.address(name)

    def run(self, script):
        session = (
            "SET sql_select_limit = 999, time_zone = '+00:00', sql_mode = 'ANSI_QUOTES,NO_BACKSLASH_ESCAPES';"
        )
        return self.server.run(session + script, self.name)

    def numbers(self, count):
        return self.server.numbers(count)

    def analyse(self, table):
        self.run(f"ANALYZE TABLE {table}")

    def readers(self):
        mine = f"user = 'reader' AND db = '{self.name}'"
        return self.run(f"SELECT id FROM information_schema.processlist WHERE {mine}").split()

    def kill_readers(self):
        self.run("".join(f"KILL {reader};" for reader in self.readers()))


class PostgresDatabase:
    def __init__(self, server, name, by_odbc):
        server.run(f"CREATE DATABASE {name}")
        self.server, self.name = server, name
        self.address = server.odbc_address(name) if by_odbc else server.address(name)

    def run(self, script):
        return self.server.run(script, self.name)

    def numbers(self, count):
        return f"generate_series(1::int8, {count}) n"

    def analyse(self, table):
        self.run(f"ANALYZE {table}")

    def readers(self):
        mine = f"usename = 'reader' AND datname = '{self.name}'"
        return self.run(f"SELECT pid FROM pg_stat_activity WHERE {mine}").split()

    def kill_readers(self):
        self.run("".join(f"SELECT pg_terminate_backend({reader}, 5000);" for reader in self.readers()))


class SqliteDatabase:
    def __init__(self, path):
        self.path, self.address = path, f"odbc:Driver=SQLite3;Database={path}"
        self.run("PRAGMA journal_mode = WAL")

    def run(self, script):
        with closing(sqlite3.connect(self.path)) as connection:
            connection.executescript(f"PRAGMA synchronous = OFF; {script}")

    def numbers(self, count):
        counting = f"SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < {count}"
        return f"(WITH RECURSIVE s(n) AS ({counting}) SELECT n FROM s)"

    def analyse(self, table):
        pass


def opened(address, **access):
    return closing(open_source(address, Access(**access)))


def batches_of(source, table, slices=None, **how):
    names = [column.name for column in table.columns]
    return [plain(b) for part in slices or table.slices for b in source.read(table, part, names, **how)]


def plain(batch):
    """The batch without the dictionaries that text may come with."""
    columns = [c.dictionary_decode() if pa.types.is_dictionary(c.type) else c for c in batch.data.columns]
    return replace(batch, data=pa.record_batch(columns, batch.data.schema.names))


def read_whole(source, name, **how):
    """As an Arrow table, after checking that each batch has the promised types and no flaw."""
    table = source.table(name)
    batches = batches_of(source, table, **how)
    assert not any(batch.flaws for batch in batches)
    schema = pa.schema([(column.name, column.arrow_type) for column in table.columns])
    return pa.Table.from_batches([batch.data for batch in batches], schema)
