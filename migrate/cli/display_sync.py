"""This formats the result of `sync` as text."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ddbmigrate.cli import shortening
from ddbmigrate.cli.screen import Screen
from ddbmigrate.cli.text import lines, paragraphs, when
from ddbmigrate.mappings.units import counted, listed, seconds_text

if TYPE_CHECKING:
    from ddbmigrate.results.sync import SyncedTable, SyncResult

_STOPPED = "{} stopped: {}"


def show_sync(screen: Screen, result: "SyncResult") -> str:
    changed = [found for found in result.tables if screen.is_verbose or not _is_idle(found, result.dry_run)]
    if not changed:
        return _idle(result)
    summary = shortening.short_table(
        screen,
        ("table", "by", "written", "removed", "rejected", "position", "lag", ""),
        changed,
        lambda t: (
            t.name,
            t.method,
            t.written,
            t.removed or None,
            t.rejected or None,
            t.position,
            None if t.lag_seconds is None else seconds_text(t.lag_seconds),
            when(t.error, "STOPPED"),
        ),
        _rank,
    )
    shown, _ = shortening.shortlist(screen, changed, _rank)
    slices = [(t.name, text) for t in shown if t.method != "first load" for text in _slices(t)]
    slices += [(t.name, f"no longer in the source: {listed(t.vanished)}") for t in changed if t.vanished]
    waiting = [found for found in changed if _waits_for_decision(found)]
    failed = [found for found in changed if not _waits_for_decision(found)]
    unchanged = len(result.tables) - len(changed)
    return paragraphs(
        _totals(result),
        shortening.losses(screen, [loss for found in changed for loss in found.losses]),
        shortening.findings(screen, [finding for found in changed for finding in found.findings]),
        *shortening.by_table(screen, _errors(failed), _STOPPED),
        *shortening.by_table(screen, _errors(waiting), _STOPPED, names_all=False),  # they are named above
        lines(summary, when(unchanged, f"Nothing is new in {counted(unchanged, 'other table')}.")),
        lines(
            *shortening.by_table(screen, slices),
            shortening.notes(screen, result.notes, ((t.name, note) for t in changed for note in t.notes)),
        ),
    )


def _rank(found: "SyncedTable") -> tuple[int, ...]:
    return bool(found.error), found.removed, found.rejected, found.written


def _waits_for_decision(found: "SyncedTable") -> bool:
    return found.is_undecided and bool(found.findings or found.losses)


def _is_idle(found: "SyncedTable", is_dry_run: bool) -> bool:
    slices = (found.new, found.grown, found.rewritten, found.handed_over, found.vanished, found.waiting)
    events = (found.written, found.removed, found.rejected, found.exit_code, found.losses, found.findings)
    # A table that has no rows yet stays at its first load, and has no lag.
    is_created = found.method == "first load" and (is_dry_run or found.lag_seconds is not None)
    is_told = is_created or (found.method == "feed" and found.notes)
    return not (any(slices) or any(events) or is_told)


def _idle(result: "SyncResult") -> str:
    """Return one line, which has whatever the pass left out."""
    if result.left_out:
        return f"No row was written. Note: {'. Note: '.join(result.left_out)}"
    count = len({*result.notes, *(note for found in result.tables for note in found.notes)})
    tables = counted(len(result.tables), "table")
    hint = when(count, f" --verbose has {counted(count, 'note')}.")
    return f"{when(result.dry_run, 'Dry run. ')}Nothing to do in {tables}.{hint}"


def _totals(result: "SyncResult") -> str:
    tables = result.tables
    counts = {"removed": sum(t.removed for t in tables), "set aside": sum(t.rejected for t in tables)}
    written = f"{counted(sum(t.written for t in tables), 'row')} {when(result.dry_run, 'would be ')}written"
    rows = ", ".join([written, *(f"{count:,} {what}" for what, count in counts.items() if count)])
    stopped = [found.name for found in tables if found.error]
    if result.dry_run:
        return f"Dry run: nothing was written. {rows}{when(stopped, f'; {listed(stopped)} would stop')}."
    if stopped:
        return f"Not synced: {listed(stopped)}. In all, {rows}."
    if result.has_news:
        return f"Synced {counted(len(tables), 'table')} in {seconds_text(result.seconds)}: {rows}."
    if result.left_out or any(found.waiting for found in tables):
        return "No row was written. The notes say what was left out."
    return f"Nothing to do in {counted(len(tables), 'table')}."


def _slices(found: "SyncedTable") -> list[str]:
    slices = {
        "new": found.new,
        "grown": found.grown,
        "rewritten": found.rewritten,
        "now from the database": found.handed_over,
    }
    return [f"{what}: {listed(names)}" for what, names in slices.items() if names]


def _errors(tables: list["SyncedTable"]) -> Iterator[tuple[str, str]]:
    """Yield each table's error without the findings and losses in it, which are shown by themselves."""
    for group in shortening.grouped((found for found in tables if found.error), lambda found: found.error):
        text = group[0].error or ""
        shown = [finding.describe() for found in group for finding in found.findings]
        for part in shown + [loss.describe() for found in group for loss in found.losses]:
            text = text.replace(part, "")
        text = re.sub(r"\n+", "\n", text).strip().removesuffix(":")
        yield from ((found.name, text) for found in group)
