"""This opens logs together with what declares their tables' columns: a schema file, or the database."""

import os
from contextlib import suppress

from ddbmigrate.connectors.access import Access
from ddbmigrate.connectors.kdb.database import Database
from ddbmigrate.connectors.kdb.layout import find_layout
from ddbmigrate.connectors.kdb.stores import WHOLE_TABLE
from ddbmigrate.connectors.kdb.tplog.declarations import Declaration, declaration_of, read_schema_file
from ddbmigrate.connectors.kdb.tplog.store import Logs
from ddbmigrate.mappings.errors import SourceError


class _Declarations:
    """Finds a table's columns in the schema file, and otherwise in the newest partition that has them."""

    def __init__(self, in_file: dict[str, Declaration], database: Database) -> None:
        self._in_file, self._database = in_file, database

    def __call__(self, table: str) -> Declaration | None:
        if table in self._in_file:
            return self._in_file[table]
        database, empty = self._database, None
        partitions = [*reversed(database.partitions)] if table in database.partitioned_tables else []
        for partition in partitions or [WHOLE_TABLE] * (table in database.root_tables):
            for path in database.paths(partition, table):
                with suppress(SourceError):  # it may be half-written
                    part = database.open_part(path)
                    if part.rows:
                        return declaration_of(path, part)
                    empty = empty or declaration_of(path, part)
        return empty


def open_logs(path: str, database: Database, access: Access) -> Logs:
    encoding, schema = database.domains.encoding, access.options.get("schema")
    in_file = read_schema_file(schema) if schema and os.path.isfile(schema) else {}
    if schema and not in_file:
        database = Database(find_layout(schema, {}), encoding)
    return Logs(path, access, encoding, _Declarations(in_file, database))
