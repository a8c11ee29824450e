"""This formats the result of `load` as text."""

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from ddbmigrate.cli import shortening
from ddbmigrate.cli.display_plan import databases, existing, remarks, show_plans, show_scripts, totals
from ddbmigrate.cli.screen import Screen
from ddbmigrate.cli.text import lines, paragraphs, when
from ddbmigrate.mappings.units import counted, seconds_text

if TYPE_CHECKING:
    from ddbmigrate.journal.losses import Loss
    from ddbmigrate.results.load import LoadResult


def show_load(screen: Screen, result: "LoadResult", seen: Collection[tuple[str, str]]) -> str:
    if result.dry_run:
        return _dry_run(screen, result)
    plans, tables = [found.plan for found in result.tables], counted(len(result.tables), "table")
    if result.rows or result.removals or not all(plan.exists for plan in plans):
        pace = f"{seconds_text(result.seconds)} ({result.rows / result.seconds:,.0f} rows/s)"
        opening = f"Loaded {counted(result.rows, 'row')} in {pace}: {tables} in {result.target}."
    else:
        opening = f"Nothing to do: no rows are left to load in {tables}."
    is_continued = result.rows != sum(found.loaded for found in result.tables)
    is_located = screen.is_verbose or len(plans) == 1 or bool(databases(plans))
    summary = shortening.short_table(
        screen,
        ("table", "read", "loaded", "rejected", "filtered", "this run", "target"),
        result.tables,
        lambda found: (
            found.name,
            found.read,
            found.loaded,
            found.rejected or None,
            found.filtered or None,
            found.loaded_now if is_continued else None,
            found.plan.location if is_located else None,
        ),
        lambda found: (found.rejected, found.loaded_now, found.read),
    )
    return paragraphs(
        opening,
        lines(shortening.removals(screen, "Removed", result.removals), _rejects(result)),
        shortening.losses(screen, _losses(result)),
        shortening.findings(screen, result.findings),
        lines(summary, when(len(plans) > shortening.MOST_ROWS, databases(plans))),
        shortening.notes(screen, result.notes, _notes(result, seen)),
        "The target's row counts match; `ddbmigrate verify` compares every value.",
    )


def _losses(result: "LoadResult") -> list["Loss"]:
    """Return the losses that stay in the target. Those that went are among the removals."""
    return [loss for found in result.tables for loss in found.losses if loss.fate != "removed"]


def _notes(result: "LoadResult", seen: Collection[tuple[str, str]]) -> list[tuple[str, str]]:
    told = {loss.describe() for loss in _losses(result)}
    found = remarks([table.plan for table in result.tables])
    return [(name, text) for name, text in found if (name, text) not in seen and text not in told]


def _rejects(result: "LoadResult") -> str:
    if not (files := [Path(found.rejects_file) for found in result.tables if found.rejects_file]):
        return ""
    rows = counted(sum(found.rejected for found in result.tables), "row")
    place = f"{len(files):,} files in {files[0].parent}" if files[1:] else files[0]
    return f"{rows} set aside, listed in {place}"


def _dry_run(screen: Screen, result: "LoadResult") -> str:
    plans = [found.plan for found in result.tables]
    return paragraphs(
        lines(
            f"Dry run: nothing was written. The plan has {totals(plans)}, into {result.target}.",
            existing(plans),
        ),
        shortening.removals(screen, "It would remove", result.removals),
        shortening.losses(screen, _losses(result)),
        shortening.findings(screen, result.findings),
        show_plans(screen, plans),
        shortening.notes(screen, result.notes, _notes(result, ())),
        show_scripts(screen, [found.script for found in result.tables]),
    )
