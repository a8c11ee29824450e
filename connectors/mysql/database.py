"""A MySQL or MariaDB database, reached by its own protocol."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

from pymysql.constants import FIELD_TYPE, FLAG

from ddbmigrate.connectors.access import ServerAddress, import_extra
from ddbmigrate.connectors.changes import Tracker
from ddbmigrate.connectors.mysql.connection import Connection, Field
from ddbmigrate.connectors.mysql.rows import Rows
from ddbmigrate.connectors.source import Batch
from ddbmigrate.connectors.sql import mysql_catalogue
from ddbmigrate.connectors.sql.mysql_catalogue import Declared
from ddbmigrate.connectors.sql.pool import Pool
from ddbmigrate.connectors.sql.ranges import KeyRange
from ddbmigrate.connectors.sql.relation import Relation, Row, check_query_columns
from ddbmigrate.connectors.sql.snapshots import INNODB, HeldSnapshots

if TYPE_CHECKING:
    from ddbmigrate.connectors.mysql.binlog import BinaryLog

_CHARSETS = "SELECT id, character_set_name FROM information_schema.collations WHERE id IS NOT NULL"
_MARIADB_CHARSETS = """SELECT /*M!101000 id, */ character_set_name
FROM information_schema.collation_character_set_applicability"""
_TYPE_NAMES = {
    FIELD_TYPE.TINY: "tinyint",
    FIELD_TYPE.SHORT: "smallint",
    FIELD_TYPE.INT24: "mediumint",
    FIELD_TYPE.LONG: "int",
    FIELD_TYPE.LONGLONG: "bigint",
    FIELD_TYPE.NEWDECIMAL: "decimal",
    FIELD_TYPE.FLOAT: "float",
    FIELD_TYPE.DOUBLE: "double",
    FIELD_TYPE.BIT: "bit",
    FIELD_TYPE.YEAR: "year",
    FIELD_TYPE.DATE: "date",
    FIELD_TYPE.NEWDATE: "date",
    FIELD_TYPE.DATETIME: "datetime",
    FIELD_TYPE.TIMESTAMP: "timestamp",
    FIELD_TYPE.TIME: "time",
    FIELD_TYPE.JSON: "json",
    FIELD_TYPE.GEOMETRY: "geometry",
    FIELD_TYPE.NULL: "varchar",
}


def _declared(field: Field, charsets: dict[int, str]) -> Declared:
    unsigned = bool(field.flags & FLAG.UNSIGNED)
    if field.code not in _TYPE_NAMES:
        charset = charsets[field.collation]
        name = "blob" if charset == "binary" else "varchar"
        return Declared(field.name, name, name, charset=charset)
    name = _TYPE_NAMES[field.code]
    if name == "decimal":
        precision = field.length - (field.scale > 0) - (not unsigned)  # the length counts the point and sign
        return Declared(field.name, name, f"decimal({precision},{field.scale})", True, precision, field.scale)
    spelled = f"{name} unsigned" if unsigned and name.endswith("int") else name
    return Declared(field.name, name, spelled, True, field.length, field.scale)


class MySql:
    syntax = mysql_catalogue.SYNTAX

    def __init__(self, server: ServerAddress) -> None:
        self.server = server
        self.address = str(server)
        self._pool = Pool(partial(Connection, server))
        self.snapshots = HeldSnapshots(self._pool, Connection.ask, INNODB)
        self._log: BinaryLog | None = None

    def ask(self, statement: str) -> list[Row]:
        with self._pool.borrowed() as connection:
            return connection.ask(statement)

    def catalogue(self) -> dict[str, Relation]:
        return mysql_catalogue.catalogue(self.ask)

    def completed(self, relation: Relation) -> Relation:
        return relation

    def describe_query(self, query: str) -> Relation:
        with self._pool.borrowed() as connection:
            fields = connection.describe(query)
        check_query_columns([field.name for field in fields])
        # MariaDB 10.10 and later number some collations only in the second table.
        rows = self.ask(_CHARSETS) + [row for row in self.ask(_MARIADB_CHARSETS) if len(row) == 2]
        charsets = {int(number): name for number, name in rows}
        columns = tuple(mysql_catalogue.column_of(_declared(field, charsets)) for field in fields)
        return Relation("query", query, columns)

    def read(
        self, relation: Relation, names: Sequence[str], keys: KeyRange, batch_bytes: int
    ) -> Iterator[Batch]:
        statement, columns = relation.selecting(names, keys.clauses(self.syntax))
        described = [each.described for each in columns]
        with self.snapshots.reading(relation, Connection.run_after_rows) as connection:
            then = INNODB.after_read if self.snapshots.readers else ()
            with connection.executed(statement, then) as fields:
                replies = len(then) if connection.pipelines else 0
                yield from Rows(connection, fields, described, batch_bytes, replies).batches(names)

    def log_tracker(self, table: str, relation: Relation) -> Tracker:
        import_extra("pymysqlreplication", "binlog")
        from ddbmigrate.connectors.mysql.binlog import BinaryLog
        from ddbmigrate.connectors.mysql.log_server import LogServer
        from ddbmigrate.connectors.mysql.log_tracker import LogTracker

        self._log = self._log or BinaryLog(LogServer(self.server, self.ask))
        return LogTracker(self._log, table, relation)

    def close(self) -> None:
        self._pool.close()
