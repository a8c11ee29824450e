"""These functions parse volumes and scans, and find them in a SELECT. DuckDB parses the rest."""

from ddbmigrate.jobs.sql.parse_tables import column
from ddbmigrate.jobs.sql.statements import LoadHistory, Pick, Query, Relation, Scan, VolumeName
from ddbmigrate.jobs.sql.tokens import Cursor, Token
from ddbmigrate.mappings.records import replace

FORMATS = ("CSV", "JSON", "PARQUET", "ORC", "BSON")
# After these, `volume` was the name of a column or a table.
_CLAUSES = frozenset(
    "AND AS BETWEEN CROSS EXCEPT FROM FULL GROUP HAVING ILIKE IN INNER INTERSECT IS JOIN LEFT LIKE "  # noqa: SIM905
    "LIMIT NOT ON OR ORDER QUALIFY RIGHT THEN UNION USING WHERE".split()
)


def volume_name(cursor: Cursor, infix: str = "") -> VolumeName:
    """Parse the name of a volume. `infix` is a keyword that must follow VOLUME."""
    kind = cursor.expect("VOLUME", "USER", "TABLE")
    if kind != "VOLUME":
        cursor.expect("VOLUME")
    if infix:
        cursor.expect(infix)
    if kind == "USER":
        return VolumeName("user")
    return VolumeName("table" if kind == "TABLE" else "named", cursor.name(f"the {kind.lower()}'s name"))


def narrowed(cursor: Cursor, pick: Pick, *words: str) -> Pick:
    """Narrow `pick` by the next clause, if that starts with one of `words`."""
    word = cursor.take(*words)
    if word == "FILES":
        return replace(pick, files=cursor.bracketed(lambda: cursor.text("a path")))
    if word == "FILE":
        return replace(pick, files=(cursor.text("a path"),))
    if word == "SUBDIRECTORY":
        return replace(pick, folder=cursor.text("a folder"))
    if word == "LIKE":
        return replace(pick, like=cursor.text("a pattern"))
    if word == "REGEXP":
        cursor.take("=")
        return replace(pick, regexp=cursor.text("a pattern"))
    return pick


def option_list(cursor: Cursor) -> dict[str, str]:
    """Parse a bracketed list of options. Commas, and quotes around the names, may be left out."""
    options: dict[str, str] = {}
    cursor.expect("(")
    while not cursor.take(")"):
        start = cursor.peek()
        name = (cursor.advance().value if start.kind == "text" else cursor.word("an option's name")).lower()
        if name in options:
            raise cursor.error("this option is given twice", "Give it once.", start)
        cursor.expect("=")
        options[name] = cursor.constant()
        cursor.take(",")
    return options


def scan(cursor: Cursor) -> Scan:
    whole = Pick(volume_name(cursor))
    columns = cursor.bracketed(lambda: column(cursor)) if cursor.sees("(") else ()
    cursor.expect("USING")
    kind = cursor.expect(*FORMATS)
    options = option_list(cursor) if cursor.take("OPTIONS") else None
    pick = narrowed(cursor, whole, "FILES", "SUBDIRECTORY", "REGEXP")
    if options is None and cursor.take("OPTIONS"):
        options = option_list(cursor)
    if cursor.peek().key in ("FILES", "SUBDIRECTORY", "REGEXP"):
        raise cursor.error("the files are picked twice", "Use one of FILES, SUBDIRECTORY and REGEXP.")
    return Scan(pick, kind, options or {}, columns)


def _relation(cursor: Cursor, after_comma: bool) -> Relation | None:
    first, second, third = (cursor.peek(ahead) for ahead in range(3))
    is_name = second.kind in ("word", "name") and second.key not in _CLAUSES
    if first.key == "VOLUME" and is_name and (not after_comma or third.key in ("USING", "(", ".")):
        return scan(cursor)
    if first.key in ("USER", "TABLE") and second.key == "VOLUME":
        return scan(cursor)
    if first.key in ("DIRECTORY", "LOAD_HISTORY") and second.key == "(":
        cursor.advance()
        cursor.advance()
        is_listing = first.key == "DIRECTORY"
        found = Pick(volume_name(cursor)) if is_listing else LoadHistory(cursor.text("a table's name"))
        cursor.expect(")")
        return found
    return None


def query(cursor: Cursor) -> Query:
    """Parse a query up to the end of the statement, or up to the bracket that closes around it."""
    if not cursor.sees("SELECT", "WITH", "("):
        raise cursor.unexpected()
    tokens: list[Token] = []
    relations: dict[str, Relation] = {}
    depth = 0
    while (token := cursor.peek()).kind != "end" and (depth or token.key != ")"):
        before = tokens[-1].key if tokens else ""
        if before in ("FROM", "JOIN", ",") and (found := _relation(cursor, before == ",")):
            name = f"volume #{len(relations) + 1}"
            relations[name] = found
            tokens.append(token._replace(kind="name", value=name, is_joined=False))
        else:
            depth += (token.key == "(") - (token.key == ")")
            tokens.append(cursor.advance())
    return Query(tuple(tokens), relations, cursor.has_secrets)
