"""This formats the result of `verify` as text."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ddbmigrate.cli.screen import Screen
from ddbmigrate.cli.shortening import MOST_ROWS, SEE_DETAIL, by_table, notes, short_table
from ddbmigrate.cli.text import PREVIEW_CHARACTERS, indented, lines, paragraphs, when
from ddbmigrate.mappings.units import counted, listed, seconds_text

if TYPE_CHECKING:
    from ddbmigrate.comparison import RowExample
    from ddbmigrate.results.verify import PartitionCheck, VerifiedTable, VerifyResult

_SHOWN_PARTITIONS, _VERBOSE_PARTITIONS = 3, 20
_SHOWN_EXAMPLES, _VERBOSE_EXAMPLES = 2, 6


def show_verify(screen: Screen, result: "VerifyResult") -> str:
    counts = ("missing", "extra", "changed", "of others", "kept", "changing")
    summary = short_table(
        screen,
        ("table", "source rows", "target rows", *counts, ""),
        result.tables,
        lambda t: (
            t.name,
            t.source_rows,
            t.target_rows,
            *(count or None for count in (t.missing, t.extra, t.changed, t.of_others, t.kept, t.changing)),
            "does not exist" if not t.exists else "DIFFERS" if t.differs else "equal",
        ),
        lambda t: (t.differs, t.missing + t.extra + t.changed, t.source_rows),
    )
    rejected = sum(found.rejected for found in result.tables)
    kept = sum(found.kept for found in result.tables)
    opening = lines(
        _verdict(screen, result),
        when(rejected, f"That leaves out {counted(rejected, 'row')} that the plan sets aside."),
        when(kept, f"The target also keeps {counted(kept, 'row')} that the source no longer has."),
        when(result.quick, "Only row counts were compared, not values."),
        when(
            result.journal_rebuilt, "The journal now says what the target holds; a load continues from there."
        ),
    )
    remarks = notes(screen, result.notes, ((t.name, note) for t in result.tables for note in t.notes))
    events = by_table(screen, (each for found in result.tables for each in _events(found)))
    return paragraphs(opening, summary, lines(*events), _all_differences(screen, result.tables), remarks)


def _verdict(screen: Screen, result: "VerifyResult") -> str:
    rows = counted(sum(found.source_rows for found in result.tables), "row")
    tables = counted(len(result.tables), "table")
    if not any(found.exists for found in result.tables):
        return f"{result.target} has none of the source's tables. Check the target, or load them first."
    if not result.equal:
        verdict = f"Source and target differ in {sum(t.differs for t in result.tables):,} of {tables}."
        repair = "`ddbmigrate verify --repair` makes those partitions as the source is."
        return lines(verdict, when(result.is_repairable, repair))
    if result.quick:
        return f"The counts match: {rows} in {tables}."
    if changing := sum(found.changing for found in result.tables):
        return f"Every value is equal, but for {counted(changing, 'row')} that the source was changing."
    if result.scope.qualifications:
        verdict = f"Every value is equal within a LIMITED SCOPE: {result.scope.rows_text} rows."
        return lines(verdict, _qualifications(screen, result))
    return f"Every value is equal: {rows} in {tables}, in {seconds_text(result.seconds)}."


def _qualifications(screen: Screen, result: "VerifyResult") -> str:
    names, general, of_tables = {table.name for table in result.scope.tables}, [], []
    for text in result.scope.qualifications:
        name, _, limit = text.partition(": ")
        if name in names:
            of_tables.append((name, limit))
        else:
            general.append(text)
    texts = (*general, *by_table(screen, of_tables, names_all=False))
    return indented(lines(*(f"- {text}" for text in texts)))


def _events(found: "VerifiedTable") -> Iterator[tuple[str, str]]:
    for name in found.missing_columns:
        yield found.name, f"the target lacks the column {name}"
    if found.repaired:
        names = listed([check.partition for check in found.repaired])
        yield found.name, f"repaired {counted(len(found.repaired), 'partition')}: {names}"
        if (removed := sum(check.extra for check in found.repaired) - found.extra) > 0:
            yield found.name, f"removed {counted(removed, 'row')} that the source does not have"


def _all_differences(screen: Screen, tables: Sequence["VerifiedTable"]) -> str:
    """Show the differences of the first table that has any, and name every table that differs."""
    detailed = [found for found in tables if found.exists and found.differences]
    shown = detailed if screen.is_verbose else detailed[:1]
    differing = [found.name for found in tables if found.differs]
    return paragraphs(
        when(len(tables) > MOST_ROWS and differing, f"These differ: {', '.join(differing)}."),
        *(_differences(screen, found) for found in shown),
        when(detailed and not screen.is_verbose, SEE_DETAIL),
    )


def _differences(screen: Screen, found: "VerifiedTable") -> str:
    parts: list[str] = []
    most = _VERBOSE_PARTITIONS if screen.is_verbose else _SHOWN_PARTITIONS
    room = _VERBOSE_EXAMPLES if screen.is_verbose else _SHOWN_EXAMPLES
    for check in found.differences[:most]:
        parts.append(f"{found.name}, {check.partition}: {_counts(check)}")
        examples = [_example(row.kind, row) for row in check.examples]
        examples += [_example("still changing", row) for row in check.changing_examples]
        parts += map(indented, examples[:room])
        room = max(room - len(examples), 1 if screen.is_verbose else 0)
    if (rest := len(found.differences) - most) > 0:
        parts.append(f"{found.name}: and {counted(rest, 'more partition')}; --json lists them all")
    groups = [group for check in found.differences for group in check.groups if group.symbol is not None]
    groups.sort(key=lambda group: -group.only_in_source - group.only_in_target)
    if groups:
        largest = [(g.day, g.symbol, g.only_in_source, g.only_in_target) for g in groups[:most]]
        parts.append(f"{found.name}: by day and symbol, the {len(largest)} largest of {len(groups):,}")
        parts.append(indented(screen.table(("day", "symbol", "only in source", "only in target"), largest)))
    return lines(*parts)


def _counts(check: "PartitionCheck") -> str:
    changed = "changed" + when(check.columns, f" (in {', '.join(check.columns)})")
    counts = {
        "missing": check.missing,
        "extra" + when(check.copies, f" ({check.copies:,} of them copies of the source's rows)"): check.extra,
        changed: check.changed,
        "still changing": check.changing,
    }
    return ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)


def _example(label: str, example: "RowExample") -> str:
    def shown(value: str | None) -> str:
        return "NULL" if value is None else value[:PREVIEW_CHARACTERS].replace("\n", "\\n")

    row = example.expected or example.actual or {}
    other = example.actual or row
    cells = (
        f"{name}={shown(value)}" + when(other.get(name) != value, f" (target: {shown(other.get(name))})")
        for name, value in row.items()
    )
    return f"{label}: {', '.join(cells)}"
