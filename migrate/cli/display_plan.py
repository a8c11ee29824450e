"""This formats plans as text: for `plan`, for `audit`, and for the question before a load."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

from ddbmigrate.cli import shortening
from ddbmigrate.cli.screen import Screen
from ddbmigrate.cli.shortening import SEE_DETAIL, alike, alike_table, first_columns, grouped, notes
from ddbmigrate.cli.text import indented, lines, paragraphs, when
from ddbmigrate.mappings.units import bytes_text, counted, listed, seconds_text
from ddbmigrate.pipeline.findings import undecided
from ddbmigrate.results.tables import PlannedTable

if TYPE_CHECKING:
    from ddbmigrate.jobs.consent import Proposal
    from ddbmigrate.results.audit import AuditedTable, AuditResult
    from ddbmigrate.results.plan import PlanResult


def totals(plans: Sequence[PlannedTable]) -> str:
    """Return such a phrase as "900 rows in 3 tables, about 12 KB"."""
    rows = counted(sum(plan.rows or 0 for plan in plans), "row")
    at_least = when(any(plan.rows is None for plan in plans), "at least ")
    size = bytes_text(sum(plan.size for plan in plans))
    return f"{at_least}{rows} in {counted(len(plans), 'table')}, about {size}"


def existing(plans: Sequence[PlannedTable]) -> str:
    found = []
    for group in grouped((plan for plan in plans if plan.exists), lambda plan: plan.mode):
        mode = when(group[0].mode != "create", f" (--mode {group[0].mode})")
        found.append(f"In the target already{mode}: {listed([plan.name for plan in group])}")
    return lines(*found)


def databases(plans: Sequence[PlannedTable]) -> str:
    """Say how many tables each database gets, where there are several."""
    counts = Counter(plan.location.rpartition("/")[0] for plan in plans if plan.location)
    places = [f"{place} ({counted(count, 'table')})" for place, count in counts.most_common()]
    return when(len(places) > 1, f"Databases: {listed(places)}")


def remarks(plans: Sequence[PlannedTable]) -> list[tuple[str, str]]:
    """Return each table's widened columns and notes."""
    found = []
    for plan in plans:
        widened = (f"{c.name} is {c.type}: {c.reason}" for c in plan.columns if c.is_widened)
        found += [(plan.name, text) for text in (*widened, *plan.notes)]
    return found


def _shape(plan: PlannedTable) -> Hashable:
    columns = tuple((column.source, column.name, column.source_type, column.type) for column in plan.columns)
    return plan.exists, plan.mode, columns, tuple((choice.setting, choice.value) for choice in plan.layout)


def _title(plans: Sequence[PlannedTable], rows: int | None) -> str:
    plan = plans[0]
    place = when(not plans[1:], plan.location or when(plan.name != plan.source_name, plan.name))
    size = "" if rows is None else f": {counted(rows, 'row')}, about {bytes_text(sum(p.size for p in plans))}"
    name = alike(plan.source_name, len(plans)) + when(place, f" -> {place}")
    return name + size + when(plan.exists, f" (exists; {plan.mode})")


def _why(reason: str) -> str:
    return when(reason != "the type table", reason)


def _column_name(source: str | None, name: str) -> str:
    return name if source in (None, name) else f"{source} -> {name}"


def _in_full(screen: Screen, plans: Sequence[PlannedTable]) -> str:
    """Show the columns and the layout of tables that are alike, with the reasons of the first."""
    shown, more = first_columns(screen, plans[0].columns)
    columns = ((_column_name(c.source, c.name), c.source_type, c.type, _why(c.reason)) for c in shown)
    mapping = screen.table(("column", "source type", "type", "why"), columns)
    layout = screen.table(("", "", ""), ((c.setting, c.value, c.reason) for c in plans[0].layout))
    rows = None if any(plan.rows is None for plan in plans) else sum(plan.rows or 0 for plan in plans)
    return lines(_title(plans, rows), indented(lines(mapping, more), layout))


def _overview(screen: Screen, groups: Sequence[Sequence[PlannedTable]]) -> str:
    def cells(group: Sequence[PlannedTable]) -> tuple[object, ...]:
        layout = {choice.setting: choice.value for choice in group[0].layout}
        return len(group[0].columns), layout.get("engine"), layout.get("partition")

    header = ("columns", "engine", "partition")
    return alike_table(screen, header, groups, lambda plan: (plan.name, plan.rows, plan.size), cells)


def show_plans(screen: Screen, plans: Sequence[PlannedTable], hint: str = SEE_DETAIL) -> str:
    """Show tables in full if they are all alike or the user asks, and otherwise a row for those alike."""
    groups = [[plan] for plan in plans] if screen.is_verbose else grouped(plans, _shape)
    if screen.is_verbose or len(groups) <= 1:
        return paragraphs(*(_in_full(screen, group) for group in groups))
    return lines(_overview(screen, groups), databases(plans), hint)


def show_scripts(screen: Screen, scripts: Sequence[str | None]) -> str:
    """Show the script of each new table. On a terminal, only the first of very many is shown unasked."""
    found = [screen.script(script) for script in scripts if script]
    if screen.width and not screen.is_verbose and len(found) > shortening.MOST_ROWS:
        return paragraphs(
            found[0], f"And {len(found) - 1:,} more scripts; --verbose or a pipe gets them all."
        )
    return paragraphs(*found)


def show_proposal(screen: Screen, proposal: "Proposal") -> str:
    """Show what is about to be done, with its totals and target last, where the question follows."""
    plans, target = proposal.tables, proposal.target
    new = [plan for plan in plans if plan.source_name not in proposal.approved]
    return paragraphs(
        show_plans(screen, new, "`ddbmigrate plan --verbose` shows columns and reasons."),
        notes(screen, (), remarks(new)),
        *proposal.additions,
        existing(plans),
        shortening.removals(screen, "This REMOVES", proposal.removals),
        f"Load {totals(plans)}, into {target}." if plans else f"This changes {target}.",
    )


def show_plan(screen: Screen, result: "PlanResult", shows_script: bool, saved_to: str | None) -> str:
    plans = [found.plan for found in result.tables]
    to_decide = len(undecided(result.findings))
    opening = lines(
        f"Plan: {totals(plans)}{when(result.target, f', into {result.target}')}."
        + when(to_decide, f" {counted(to_decide, 'finding')} to decide."),
        existing(plans),
    )
    hints = [
        (found.plan.name, f"suggested for {hint.column}: {{{hint.setting}}}: {hint.reason}")
        for found in result.tables
        for hint in found.suggestions
    ]
    cursors = [(found.plan.name, found.cursor) for found in result.tables if found.cursor]
    duration = seconds_text(result.seconds) if result.seconds >= 1 else "under a second"
    closing = lines(
        f"Reading and converting should take {duration}, plus the target's own time.",
        when(result.sampled, "The plan rests on a SAMPLE of the rows; `ddbmigrate audit` checks them all."),
        f"Saved as {saved_to}{when(to_decide, ', with each open finding marked TO DECIDE')}."
        if saved_to
        else "Save it with -o plan.yaml to edit it.",
    )
    return paragraphs(
        opening,
        shortening.findings(screen, result.findings),
        show_plans(screen, plans),
        notes(screen, result.notes, [*remarks(plans), *hints, *cursors]),
        when(shows_script, show_scripts(screen, [found.script for found in result.tables])),
        closing,
    )


def show_audit(screen: Screen, result: "AuditResult") -> str:
    rows = counted(sum(found.read for found in result.tables), "row")
    scope = f"{when(result.sampled, 'a SAMPLE of ')}{rows} in {counted(len(result.tables), 'table')}"
    if result.damage:
        verdict = f"No go: {counted(len(result.damage), 'place')} cannot be read. Read {scope}."
    elif open_findings := undecided(result.findings):
        verdict = f"No go: {counted(len(open_findings), 'finding')} to decide. Read {scope}."
    elif result.findings:
        verdict = f"Go: every finding is decided. Read {scope}."
    else:
        verdict = f"Go: every value would arrive intact. Read {scope}."
    caveat = when(result.sampled, "The rows outside the sample were not read, and may hold more.")
    if screen.is_verbose or len(result.tables) <= 1:
        tables = paragraphs(*(_audited(screen, found) for found in result.tables))
    else:
        overview = shortening.short_table(
            screen,
            ("table", "read", "filtered out", "set aside", "findings"),
            result.tables,
            lambda t: (t.name, t.read, t.filtered or None, t.rejected or None, len(t.findings) or None),
            lambda t: (bool(t.findings), t.read),
        )
        tables = lines(overview, SEE_DETAIL)
    return paragraphs(
        lines(verdict, caveat),
        shortening.damage(result.damage),
        shortening.findings(screen, result.findings),
        tables,
        notes(screen, result.notes, remarks([found.plan for found in result.tables])),
    )


def _audited(screen: Screen, found: "AuditedTable") -> str:
    header = ("column", "source type", "type", "nulls", "symbols", "range", "why")
    shown, more = first_columns(screen, found.columns)
    columns = (
        (
            _column_name(column.source, column.name),
            column.source_type,
            column.type,
            column.nulls,
            column.distinct,
            when(column.lowest, f"{column.lowest} to {column.highest}"),
            _why(column.reason),
        )
        for column in shown
    )
    counts = f"{found.filtered:,} filtered out, {found.rejected:,} set aside"
    body = lines(screen.table(header, columns), more), when(found.filtered or found.rejected, counts)
    return lines(_title([found.plan], found.read), indented(*body))
