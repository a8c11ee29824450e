"""The parser turns a script into statements, each with the call that carries it out.

Nothing runs until all of them are understood.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from ddbmigrate.connectors.volumes.connections import SETTINGS
from ddbmigrate.jobs.sql import table_statements as tables
from ddbmigrate.jobs.sql import volume_statements as volumes
from ddbmigrate.jobs.sql.copying import copy_files
from ddbmigrate.jobs.sql.exporting import export
from ddbmigrate.jobs.sql.outcomes import Outcome
from ddbmigrate.jobs.sql.parse_queries import narrowed, option_list, query, scan, volume_name
from ddbmigrate.jobs.sql.parse_tables import create_table
from ddbmigrate.jobs.sql.queries import select
from ddbmigrate.jobs.sql.statements import Copy, Pick, Query, Scan
from ddbmigrate.jobs.sql.tokens import Cursor, split_statements
from ddbmigrate.jobs.sql.workspace import Workspace

Action = Callable[[Workspace], Outcome]


@dataclass(frozen=True)
class Statement:
    verb: str
    line: int
    run: Action = field(repr=False)  # its arguments may hold secrets


def parse(script: str) -> list[Statement]:
    return [_statement(Cursor(tokens)) for tokens in split_statements(script)]


def _statement(cursor: Cursor) -> Statement:
    first = cursor.peek()
    if cursor.sees("SELECT", "WITH") or first.key == "(":
        statement = Statement("SELECT", first.line, partial(select, query=query(cursor)))
    else:
        statement = Statement(first.key, first.line, _VERBS[cursor.expect(*_VERBS)](cursor))
    if cursor.peek().kind != "end":
        raise cursor.unexpected(";")
    return statement


def _kind_of_object(cursor: Cursor, *others: str) -> str:
    if cursor.phrase("STORAGE CONNECTION"):
        return "CONNECTION"
    return cursor.expect("TABLE", "VOLUME", *others)


def _create(cursor: Cursor) -> Action:
    is_external = cursor.phrase("EXTERNAL VOLUME")
    what = "VOLUME" if is_external else _kind_of_object(cursor)
    if_missing = cursor.phrase("IF NOT EXISTS")
    name = cursor.name(f"the {what.lower()}'s name")
    if what == "TABLE":
        return partial(tables.create, new=create_table(cursor, name, if_missing))
    if what == "VOLUME":
        return _create_volume(cursor, name, if_missing, is_external)
    cursor.expect("TYPE")
    cursor.take("=")
    kind, settings = cursor.expect(*SETTINGS), {}
    while key := cursor.take(*SETTINGS[kind]):
        cursor.expect("=")
        settings[key] = cursor.text("a value")
        cursor.take(",")
    if cursor.peek().key == "ROLE_ARN":
        raise cursor.error("ClickZetta's roles work only inside its service", "Give the bucket's own keys.")
    return lambda space: volumes.create_connection(space, name, if_missing, kind, settings)


def _create_volume(cursor: Cursor, name: str, if_missing: bool, is_external: bool) -> Action:
    location = connection = None
    if is_external:
        cursor.expect("LOCATION")
        location = cursor.text("a bucket's address")
        cursor.expect("USING")
        cursor.expect("CONNECTION")
        connection = cursor.name("the connection's name")
    recursive = True
    while word := cursor.take("RECURSIVE", "DIRECTORY"):
        if word == "RECURSIVE":
            recursive = cursor.flag()
        else:  # listings are never cached, so these change nothing
            cursor.take("=")
            cursor.bracketed(lambda: (cursor.expect("ENABLE", "AUTO_REFRESH"), cursor.flag()))
    return lambda space: volumes.create_volume(space, name, if_missing, recursive, location, connection)


def _drop(cursor: Cursor) -> Action:
    what = "VOLUME" if cursor.phrase("EXTERNAL VOLUME") else _kind_of_object(cursor, "CONNECTION")
    if_present = cursor.phrase("IF EXISTS")
    drop = {"TABLE": tables.drop, "VOLUME": volumes.drop_volume, "CONNECTION": volumes.drop_connection}[what]
    return partial(drop, name=cursor.name(f"the {what.lower()}'s name"), if_present=if_present)


def _alter(cursor: Cursor) -> Action:
    cursor.expect("VOLUME")
    name = cursor.name("the volume's name")
    cursor.expect("REFRESH")
    return partial(volumes.refresh, name=name)


def _describe(cursor: Cursor) -> Action:
    what = cursor.take("TABLE", "VOLUME") or "TABLE"
    describe = tables.describe if what == "TABLE" else volumes.show_volumes
    return partial(describe, name=cursor.name(f"the {what.lower()}'s name"))


def _show(cursor: Cursor) -> Action:
    if what := cursor.take(*_SHOWN):
        return _SHOWN[what]
    whole = Pick(volume_name(cursor, "DIRECTORY"))
    return partial(volumes.list_files, pick=narrowed(cursor, whole, "SUBDIRECTORY", "LIKE"))


def _list(cursor: Cursor) -> Action:
    folder = narrowed(cursor, Pick(volume_name(cursor)), "SUBDIRECTORY")
    return partial(volumes.list_files, pick=narrowed(cursor, folder, "REGEXP"))


def _truncate(cursor: Cursor) -> Action:
    cursor.take("TABLE")
    if_present = cursor.phrase("IF EXISTS")
    return partial(tables.truncate, name=cursor.name("the table's name"), if_present=if_present)


def _place(cursor: Cursor, *, required: bool = True) -> Pick:
    whole = Pick(volume_name(cursor))
    if required and not cursor.sees("FILE", "SUBDIRECTORY"):
        raise cursor.unexpected()
    start = cursor.peek(1)
    place = narrowed(cursor, whole, "FILE", "SUBDIRECTORY")
    if required and place == whole:  # what a script's unset variable leaves must not empty a volume
        raise cursor.error("the folder's name is empty", "Write '/' for the whole volume.", start)
    return place


def _put(cursor: Cursor) -> Action:
    sources = cursor.several(lambda: cursor.text("a local path"))
    cursor.expect("TO")
    return partial(volumes.put, sources=sources, place=_place(cursor, required=False))


def _get(cursor: Cursor) -> Action:
    pick = _place(cursor)
    cursor.expect("TO")
    return partial(volumes.get, pick=pick, local=cursor.text("a local folder"))


def _bracketed_query(cursor: Cursor) -> Query:
    cursor.expect("(")
    found = query(cursor)
    cursor.expect(")")
    return found


def _copy(cursor: Cursor) -> Action:
    overwrites = cursor.expect("INTO", "OVERWRITE") == "OVERWRITE"
    first, second = cursor.peek().key, cursor.peek(1).key
    if overwrites and first == "INTO":
        raise cursor.error("COPY OVERWRITE takes no INTO", "Write COPY OVERWRITE table FROM ...")
    if not overwrites and (second == "VOLUME" or (first == "VOLUME" and second not in ("FROM", "PARTITION"))):
        return _export(cursor)
    table = cursor.name("the table's name")
    partition = dict(cursor.bracketed(lambda: _constant(cursor))) if cursor.take("PARTITION") else {}
    cursor.expect("FROM")
    start = cursor.peek()
    around = _bracketed_query(cursor) if cursor.sees("(") else None
    scans = [r for r in around.relations.values() if isinstance(r, Scan)] if around else [scan(cursor)]
    if not scans:
        raise cursor.error("this query reads no volume", "To copy a table, use `ddbmigrate load`.", start)
    flags = {}
    while word := cursor.take("PURGE", "FORCE", "ON_ERROR"):
        flags[word] = cursor.flag("CONTINUE", "ABORT") if word == "ON_ERROR" else cursor.flag()
    if around and len(scans) > 1 and (flags.get("PURGE") or "UNION" in {t.key for t in around.tokens}):
        problem = "only the first scan's files are recorded, so PURGE and UNION cannot span several scans"
        raise cursor.error(problem, "Use one COPY for each scan, or REMOVE the files afterwards.", start)
    purges, continues, is_forced = (flags.get(word, False) for word in ("PURGE", "ON_ERROR", "FORCE"))
    copy = Copy(table, overwrites, partition, scans[0], around, purges, continues, is_forced)
    return partial(copy_files, copy=copy)


def _constant(cursor: Cursor) -> tuple[str, str]:
    name = cursor.word("a column's name")
    cursor.expect("=")
    cursor.take("DATE", "TIMESTAMP")
    if cursor.peek().kind == "word" and not cursor.sees("TRUE", "FALSE"):
        raise cursor.unexpected("a number", "quoted text")
    return name, cursor.constant()


def _export(cursor: Cursor) -> Action:
    whole = Pick(volume_name(cursor))
    if not cursor.sees("SUBDIRECTORY"):
        raise cursor.unexpected()
    place = narrowed(cursor, whole, "SUBDIRECTORY")
    cursor.expect("FROM")
    if cursor.sees("("):
        rows = _bracketed_query(cursor)
    else:
        cursor.take("TABLE")
        at = cursor.peek()._replace(is_joined=False)
        table = at._replace(kind="name", value=cursor.name("the table's name"))
        words = (at._replace(kind="word", value=word) for word in ("SELECT", "*", "FROM"))
        rows = Query((*words, table), {}, cursor.has_secrets)
    cursor.expect("FILE_FORMAT")
    cursor.take("=")
    start, options = cursor.peek(), option_list(cursor)
    if (kind := options.pop("type", "").upper()) not in ("CSV", "PARQUET", "JSON"):
        raise cursor.error("FILE_FORMAT needs a TYPE", "Write TYPE = CSV, PARQUET or JSON.", start)
    return partial(export, place=place, query=rows, kind=kind, options=options)


_SHOWN: dict[str, Action] = {
    "TABLES": tables.show,
    "VOLUMES": volumes.show_volumes,
    "CONNECTIONS": volumes.show_connections,
}
_VERBS: dict[str, Callable[[Cursor], Action]] = {
    "PUT": _put,
    "GET": _get,
    "REMOVE": lambda cursor: partial(volumes.remove, pick=_place(cursor)),
    "LIST": _list,
    "COPY": _copy,
    "CREATE": _create,
    "DROP": _drop,
    "TRUNCATE": _truncate,
    "SHOW": _show,
    "DESC": _describe,
    "DESCRIBE": _describe,
    "ALTER": _alter,
}
