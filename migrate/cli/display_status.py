"""This formats the result of `status` as text."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ddbmigrate.cli.screen import Screen
from ddbmigrate.cli.shortening import MOST_ROWS, by_table, grouped, notes, short_table
from ddbmigrate.cli.text import indented, lines, paragraphs, when
from ddbmigrate.mappings.units import counted, listed, seconds_text

if TYPE_CHECKING:
    from ddbmigrate.results.status import StatusResult, TableStatus

_COUNTS = ("loaded", "pending", "not loaded", "rejected", "filtered")
_HEADER = ("table", "state", *_COUNTS, "partitions", "lag", "position", "updated", "all rows checked")


def show_status(screen: Screen, result: "StatusResult") -> str:
    if not result.tables:
        return "No load is recorded here. Name its target, or give --state."
    is_interrupted = any(found.state == "interrupted" for found in result.tables)
    targets = grouped(result.tables, lambda found: found.target)
    return paragraphs(
        when(targets[1:], f"{len(targets):,} targets: {_totals(result.tables)}"),
        *(_target(screen, tables) for tables in targets),
        when(result.not_begun, f"Not begun, of the plan's tables: {listed(result.not_begun)}"),
        when(is_interrupted, "Run an interrupted command again to continue it."),
    )


def _totals(tables: Sequence["TableStatus"]) -> str:
    states = ", ".join(f"{count:,} {state}" for state, count in Counter(t.state for t in tables).items())
    rows = counted(sum(found.loaded for found in tables), "row")
    return f"{rows} in {counted(len(tables), 'table')}: {states}"


def _target(screen: Screen, tables: Sequence["TableStatus"]) -> str:
    errors = by_table(screen, ((t.name, t.error) for t in tables if t.error), "{} stopped: {}")
    remarks = [(t.name, f"rejects are in {t.rejects_file}") for t in tables if t.rejects_file]
    remarks += [(t.name, f"not loaded: {listed(t.slices_left_out)}") for t in tables if t.slices_left_out]
    is_long = len(tables) > MOST_ROWS and not screen.is_verbose
    header = _HEADER[: _HEADER.index("lag") + 1] if is_long else _HEADER
    summary = short_table(screen, header, tables, _row, lambda t: (t.state != "done", t.rejected, t.loaded))
    return lines(
        f"{tables[0].target}: {_totals(tables)}",
        indented(*errors, summary, notes(screen, (), remarks)),
    )


def _row(found: "TableStatus") -> tuple[object, ...]:
    partitions = f"{found.partitions_done} of {found.partitions_done + found.partitions_pending}"
    return (
        found.name,
        found.state,
        found.loaded,
        *(count or None for count in (found.pending, found.left_out, found.rejected, found.filtered)),
        partitions + when(found.slices_left_out, f", and {len(found.slices_left_out):,} not loaded"),
        None if found.lag_seconds is None else seconds_text(found.lag_seconds),
        found.position,
        found.updated,
        found.round_ended,
    )
