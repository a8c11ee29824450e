"""Which rows the binary log says have changed. It gives only their keys: its library changes some values."""

import re
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import pyarrow as pa
from msgspec import Struct
from pymysqlreplication.event import ExecuteLoadQueryEvent, FormatDescriptionEvent, QueryEvent
from pymysqlreplication.row_event import RowsEvent, TableMapEvent, UpdateRowsEvent

from ddbmigrate.connectors import changes as limits
from ddbmigrate.connectors.mysql.cascades import Cascade, cascades_into
from ddbmigrate.connectors.mysql.log_events import LogPosition, NoSuchPosition, Place, Undecodable, events
from ddbmigrate.connectors.mysql.log_server import LogServer
from ddbmigrate.connectors.mysql.row_images import integer_keys
from ddbmigrate.connectors.source import SourceColumn
from ddbmigrate.connectors.sql.relation import Row, answer_or_none, quoted

_COMPRESSED_EVENTS = frozenset({40, *range(165, 172)})
_FIRST_WORDS = re.compile(r"(?:\s|/\*.*?\*/|(?:--|#)[^\n]*\n)*(XA \w+|\w*)", re.DOTALL)
_HARMLESS = re.compile("BEGIN|COMMIT|ROLLBACK|SAVEPOINT|ANALYZE|OPTIMIZE|FLUSH|GRANT|REVOKE|XA (?!COMMIT).*")
# Through a view, a trigger or a function, these can change a table that they do not name.
_WRITING = ("INSERT", "UPDATE", "DELETE", "REPLACE", "SELECT", "WITH", "LOAD")


class TableChanges(Struct, eq=False):
    """One table's part of the log from `start` on."""

    table: str
    key: Sequence[SourceColumn]
    start: LogPosition
    keys: set[tuple[Any, ...]] = set()  # old and new; text as its stored bytes
    unlisted: str | None = None  # why rows may have changed that `keys` lacks
    cascades: Sequence[Cascade] = ()

    def check_file(self, position: LogPosition) -> None:
        """Notice that the file of `start` is not the one that had its name then."""
        if position.file == self.start.file and position.created != self.start.created:
            self.unlisted = f"the binary log was reset, and {position.file} begun anew"

    def add_rows(self, event: RowsEvent) -> None:
        if not self.key:
            self.unlisted = "it has changed, and has no key by which the log could name its rows"
            return
        is_signed = {column.name: pa.types.is_signed_integer(column.arrow_type) for column in self.key}
        if (keys := integer_keys(event, is_signed)) is None:
            sides = ("before_values", "after_values") if isinstance(event, UpdateRowsEvent) else ("values",)
            keys = [tuple([row[side][name] for name in is_signed]) for row in event.rows for side in sides]
        self.keys.update(keys)


class BinaryLog:
    """One server's log, which a pass reads once for all of its tables."""

    def __init__(self, server: LogServer) -> None:
        self.server, self._schema = server, server.address.path
        self._unread: list[TableChanges] = []
        self._positions: dict[tuple[str | None, str | None], LogPosition] = {}
        self._columns: dict[Place, list[Row]] = {}

    def position_after(self, gtids: str | None, seen: str | None) -> LogPosition:
        """Return `LogServer.position_after`, asked once for all tables that stand at one place."""
        if (gtids, seen) not in self._positions:
            self._positions[gtids, seen] = self.server.position_after(gtids, seen)
        return self._positions[gtids, seen]

    def watch(self, table: TableChanges) -> None:
        self._unread.append(table)

    def read(self) -> None:
        """Fill in what has changed in the watched tables, up to the log's end."""
        end = self.server.end
        for table in self._unread:
            if end.is_before(table.start):
                table.unlisted = f"the binary log was reset: it now ends before {table.start}"
            table.check_file(end)
        behind = [table for table in self._unread if table.start.is_before(end) and not table.unlisted]
        for table in behind:
            table.cascades = cascades_into(self.server.ask, self._schema, table.table)
        while behind:
            start = min(table.start for table in behind)
            try:
                self._read_from(start, behind)
                break
            except NoSuchPosition as refusal:
                for table in (table for table in behind if table.start == start and not table.unlisted):
                    table.unlisted = f"the binary log at {start} was purged or cannot be read ({refusal})"
                behind = [table for table in behind if table.start != start]
        self._unread = []

    def _read_from(self, start: LogPosition, tables: Sequence[TableChanges]) -> None:
        by_place: dict[Place, list[TableChanges]] = {}
        for table in tables:
            for place in {(self._schema, table.table), *((c.schema, c.parent) for c in table.cascades)}:
                by_place.setdefault(place, []).append(table)
        held, most_keys = 0, limits.MOST_CHANGED_ROWS
        with closing(events(self.server.address, start, self.server.end, by_place)) as stream:
            for position, event in stream:
                if isinstance(event, FormatDescriptionEvent):
                    for table in tables:
                        table.check_file(position)
                    if position.file == start.file and position.created != start.created:
                        raise NoSuchPosition  # the offset may now lie within an event
                    continue
                if isinstance(event, TableMapEvent):
                    self._name_columns(event)
                    continue
                concerned = tables
                if isinstance(event, RowsEvent | Undecodable) and event.table:
                    concerned = by_place.get((event.schema, event.table), ())
                for table in concerned:
                    if table.start.is_before(position) and not table.unlisted:
                        held -= len(table.keys)
                        self._take_in(table, event)
                        held += len(table.keys)
                if held > most_keys:
                    largest = max(tables, key=lambda table: len(table.keys))
                    held -= len(largest.keys)
                    largest.keys, largest.unlisted = set(), f"more than {most_keys:,} rows have changed"

    def _name_columns(self, event: TableMapEvent) -> None:
        """Without binlog_row_metadata=FULL the log has no names, and the catalogue gives them.

        If the table is altered in between, the log has that statement too, and every row is then compared.
        """
        for column in event.columns:
            column.character_set_name = "latin-1"  # keeps the bytes, and cannot fail
        if event.columns[0].name:
            return
        if (place := (event.schema, event.table)) not in self._columns:
            statement = f"SHOW COLUMNS FROM {'.'.join(quoted(name, '`') for name in place)}"
            self._columns[place] = answer_or_none(self.server.ask, statement) or []
        if len(self._columns[place]) == len(event.columns):
            for column, (name, declared, *_) in zip(event.columns, self._columns[place], strict=True):
                column.name, column.unsigned = name, "unsigned" in declared

    def _take_in(self, table: TableChanges, event: Any) -> None:
        if isinstance(event, Undecodable):
            table.unlisted = f"an event in the log cannot be decoded ({event.problem})"
        elif isinstance(event, RowsEvent) and not event.columns[0].name:
            table.unlisted = f"the log has other columns for {event.table} than the catalogue shows"
        elif isinstance(event, RowsEvent):
            try:
                if (event.schema, event.table) == (self._schema, table.table):
                    table.add_rows(event)
                if any(cascade.is_set_off_by(event) for cascade in table.cascades):
                    table.unlisted = f"a foreign key passes on changes of {event.table}, which the log omits"
            except Exception as error:  # the library fails in many ways, as on the date 2024-02-30
                table.unlisted = f"a row in the log cannot be decoded ({error!r})"
        elif isinstance(event, QueryEvent):
            table.unlisted = self._effect_of(event, table)
        elif isinstance(event, ExecuteLoadQueryEvent) or event.event_type in _COMPRESSED_EVENTS:
            table.unlisted = "the log has changes that are compressed, or not logged as rows"

    def _effect_of(self, event: QueryEvent, table: TableChanges) -> str | None:
        def names(name: str) -> bool:
            return re.search(rf"(?<![\w$]){re.escape(name)}(?![\w$])", event.query, re.IGNORECASE) is not None

        verb = (_FIRST_WORDS.match(event.query) or ("", ""))[1].upper()
        if _HARMLESS.fullmatch(verb):
            return None
        is_here = event.schema == self._schema.encode() or names(self._schema)
        # The rows of an XA transaction were logged when it was prepared, and appear only now.
        if verb == "XA COMMIT" or (is_here and (verb in _WRITING or names(table.table))):
            return f"the log has a statement ({verb}) in place of rows"
        return None
