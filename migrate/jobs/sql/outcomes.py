"""Every statement returns an `Outcome`: a message, rows, notes and an exit code."""

from collections.abc import Sequence

import pyarrow as pa
from msgspec import Struct, field

from ddbmigrate.mappings.errors import UsageError


class Outcome(Struct, frozen=True):
    message: str = ""
    rows: pa.Table = field(default_factory=lambda: pa.table({}))
    notes: Sequence[str] = ()
    exit_code: int = 0
    is_cut_off: bool = False  # the query has more rows


def rows_of(columns: str | pa.Schema, rows: Sequence[Sequence[object]]) -> pa.Table:
    """Build a table from rows. `columns` is a schema, or the names with spaces between them."""
    names, schema = (columns.split(), None) if isinstance(columns, str) else (columns.names, columns)
    return pa.table({name: [row[n] for row in rows] for n, name in enumerate(names)}, schema)


def created(what: str, name: str, is_new: bool, if_missing: bool) -> Outcome:
    if not (is_new or if_missing):
        raise UsageError(f"the {what} {name} already exists", remedy="DROP it first, or write IF NOT EXISTS.")
    return Outcome(f"Created {what} {name}." if is_new else f"The {what} {name} exists, and is unchanged.")


def absent(what: str, name: str, if_present: bool) -> Outcome:
    if not if_present:
        remedy = f"SHOW {what.upper()}S lists them; IF EXISTS passes over a missing one."
        raise UsageError(f"there is no {what} {name!r}", remedy=remedy)
    return Outcome(f"There is no {what} {name}.")
