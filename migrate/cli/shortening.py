"""What many tables have in common is said once. Every table with a finding, a loss or an error is named."""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from ddbmigrate.cli.screen import Screen
from ddbmigrate.cli.text import indented, lines, paragraphs, when
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.units import bytes_text, counted, listed

if TYPE_CHECKING:
    from ddbmigrate.connectors.source import Damage
    from ddbmigrate.journal.losses import Loss
    from ddbmigrate.pipeline.findings import Finding

Item = TypeVar("Item")

SEE_DETAIL = "--verbose or --table NAME shows more."
_FEW = 3
_SHOWN_NOTES = 5
MOST_ROWS, _SHORTLISTED_ROWS = 12, 8
_MOST_COLUMNS, _FIRST_COLUMNS = 30, 20
_FIGURE = re.compile(r"((?<![\w.])\d(?:[\d,.:T-]*\d)?(?!\w))")
_DETAIL = "\n    "  # what findings and losses put before each example and way out


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def shortlist(
    screen: Screen, items: Sequence[Item], rank: Callable[[Item], Any]
) -> tuple[Sequence[Item], Sequence[Item]]:
    """Return the items that get a row of their own, and the rest. Of too many, the highest ranks get one."""
    if screen.is_verbose or len(items) <= MOST_ROWS:
        return items, []
    ranked = sorted(items, key=rank, reverse=True)
    return ranked[:_SHORTLISTED_ROWS], ranked[_SHORTLISTED_ROWS:]


def short_table(
    screen: Screen,
    header: Sequence[str],
    items: Sequence[Item],
    row: Callable[[Item], Sequence[object]],
    rank: Callable[[Item], Any],
) -> str:
    """Return a row for each table on the shortlist, and one that adds up the counts of the rest."""
    shown, rest = shortlist(screen, items, rank)
    rows = list(map(row, shown))
    if rest:
        _, *columns = zip(*map(row, rest), strict=True)
        counts = ([cell for cell in column if isinstance(cell, int)] for column in columns)
        rows.append([f"{len(rest):,} more", *(sum(cells) if cells else None for cells in counts)])
    return screen.table(header, rows)


def alike_table(
    screen: Screen,
    header: Sequence[str],
    groups: Sequence[Sequence[Item]],
    measures: Callable[[Item], tuple[str, int | None, int]],
    cells: Callable[[Sequence[Item]], Sequence[object]],
) -> str:
    """Return a row for each group of tables that are alike.

    `measures` gives a table's name, rows and bytes, and `cells` what a group has under `header`.
    """

    def totals(tables: Sequence[Item]) -> tuple[int | None, str]:
        _, rows, sizes = zip(*map(measures, tables), strict=True)
        return None if None in rows else sum(rows), bytes_text(sum(sizes))

    shown, rest = shortlist(screen, groups, lambda group: sum(measures(each)[2] for each in group))
    rows = [(alike(measures(group[0])[0], len(group)), *totals(group), *cells(group)) for group in shown]
    if others := [each for group in rest for each in group]:
        rows.append((f"{len(others):,} more", *totals(others), *[None] * len(header)))
    return screen.table(("table", "rows", "size", *header), rows)


def alike(name: str, count: int) -> str:
    return name + when(count > 1, f" and {count - 1:,} alike")


def first_columns(screen: Screen, columns: Sequence[Item]) -> tuple[Sequence[Item], str]:
    """Return the columns to show, and a line that counts the others."""
    if screen.is_verbose or len(columns) <= _MOST_COLUMNS:
        return columns, ""
    more = counted(len(columns) - _FIRST_COLUMNS, "more column")
    return columns[:_FIRST_COLUMNS], f"and {more}; --verbose shows them"


def _pattern(name: str, text: str) -> list[str]:
    """Split a text's first line into words and figures by turns, with TABLE for the name of its table."""
    return _FIGURE.split(re.sub(rf"(?<=/){re.escape(name)}\b", "TABLE", text.partition(_DETAIL)[0]))


def _as_one(group: Sequence[tuple[str, str]]) -> tuple[list[str], str]:
    """Return the names and one text for all. A figure that varies becomes N, and follows each name."""
    names, texts = [name for name, _ in group], [text for _, text in group]
    if len(set(texts)) == 1:
        return list(dict.fromkeys(names)), texts[0]
    patterns = [_pattern(*each) for each in group]
    varying = [place for place, parts in enumerate(zip(*patterns, strict=True)) if len(set(parts)) > 1]
    text = "".join("N" if place in varying else part for place, part in enumerate(patterns[0]))
    if details := texts[0].partition(_DETAIL)[2]:
        text += f"{_DETAIL}such as, for {names[0]}:{_DETAIL}{details}"
    figures = ("; ".join(pattern[place] for place in varying) for pattern in patterns)
    return [name + when(own, f" ({own})") for name, own in zip(names, figures, strict=True)], text


def by_table(
    screen: Screen, texts: Iterable[tuple[str, str]], form: str = "{}: {}", *, names_all: bool = True
) -> list[str]:
    """Return each table's name and text in `form`, and the texts of many tables that are alike as one."""
    merged = []
    for group in grouped(texts, lambda each: tuple(_pattern(*each)[::2])):
        are_many = not screen.is_verbose and len({name for name, _ in group}) > _FEW
        for same in [group] if are_many else grouped(group, lambda each: each[1]):
            names, text = _as_one(same)
            named = ", ".join(names) if names_all or screen.is_verbose else listed(names)
            merged.append(form.format(named, text))
    return merged


def notes(screen: Screen, general: Iterable[str], of_tables: Iterable[tuple[str, str]] = ()) -> str:
    """Return every general note, and the first few about tables."""
    merged = by_table(screen, of_tables, names_all=False)
    shown = merged if screen.is_verbose or len(merged) <= MOST_ROWS else merged[:_SHOWN_NOTES]
    more = when(shown is not merged, f"And {len(merged) - len(shown):,} more notes; --verbose shows them.")
    return lines(*(f"Note: {text}" for text in (*general, *shown)), more)


def removals(screen: Screen, verb: str, texts: Sequence[str]) -> str:
    """List every removal. Each text is `PLACE: WHAT`, and tables of one database or folder share a line."""
    if screen.is_verbose or len(texts) <= _FEW:
        return lines(*(f"{verb} {text}" for text in texts))
    found = []
    for text in texts:
        place, _, what = text.partition(": ")
        parent, _, name = place.rpartition("/")
        found.append((name, what + when(parent, f", in {parent}")))
    return lines(*by_table(screen, found, verb + " {1}: {0}"))


def damage(found: Sequence["Damage"]) -> str:
    """List what cannot be read, with each remedy once after the places that it is for."""
    listing = [f"Cannot be read, and left out of all figures here: {counted(len(found), 'place')}"]
    for group in grouped(found, lambda each: each.remedy):
        places = (f"{each.where or each.table}: {each.problem}" for each in group)
        listing.append(indented(lines(*places, indented(group[0].remedy or ""))))
    return when(found, lines(*listing))


def _places(found: Sequence["Finding | Loss"]) -> list[str]:
    """Name every table with its count, column by column."""
    places, alone = [], []
    for same in grouped(found, lambda each: each.column):
        if (column := same[0].column) and not same[1:]:
            alone.append(f"{same[0].table}.{column} ({same[0].count:,})")
        else:
            tables = ", ".join(f"{each.table} ({each.count:,})" for each in same)
            places.append(f"column {column} of {tables}" if column else tables)
    return [f"in {place}" for place in (*places, ", ".join(alone)) if place]


def _findings_as_one(group: Sequence["Finding"]) -> str:
    first, tables = group[0], counted(len({finding.table for finding in group}), "table")
    by_problem = grouped(group, lambda finding: finding.problem)
    places = []
    for same in by_problem:
        places += [when(len(by_problem) > 1, f"{same[0].problem}:"), *_places(same)]
    together = replace(
        first,
        count=sum(finding.count for finding in group),
        problem=first.problem if len(by_problem) == 1 else f"{len(by_problem):,} problems of one kind",
        places={},
        examples=tuple(
            replace(each, place=f"such as {first.subject}, {each.place}") for each in first.examples[:1]
        ),
        ways_out=first.ways_out_in("in the plan,"),
    )
    headline, *details = together.describe().split(_DETAIL)
    return _DETAIL.join(filter(None, [tables + headline.removeprefix(first.subject), *places, *details]))


def findings(screen: Screen, found: Sequence["Finding"]) -> str:
    """Describe findings, the undecided ones first. Of many, those with the same ways out come as one."""
    ordered = sorted(found, key=lambda finding: finding.decision != "undecided")
    if screen.is_verbose or len(found) <= _FEW:
        return paragraphs(*(finding.describe() for finding in ordered))
    groups = grouped(ordered, lambda each: (each.kind, each.decision, not each.column, each.ways_out_in("")))
    return paragraphs(*(_findings_as_one(group) if group[1:] else group[0].describe() for group in groups))


def _losses_as_one(group: Sequence["Loss"]) -> str:
    first, tables = group[0], counted(len({loss.table for loss in group}), "table")
    examples = [*_places(group), *(f"such as, in {first.table}: {text}" for text in first.examples[:1])]
    together = replace(first, table="", count=sum(loss.count for loss in group), places=(), examples=examples)
    return f"{tables}: {together.describe().partition(': ')[2]}"


def _without_particulars(loss: "Loss") -> str:
    return replace(loss, table="", count=0, column=loss.column and "-", places=(), examples=()).describe()


def losses(screen: Screen, found: Sequence["Loss"]) -> str:
    """Describe losses, the held ones first. Of many, those with the same fate and ways out come as one."""
    ordered = sorted(found, key=lambda loss: loss.fate != "held")
    if screen.is_verbose or len(found) <= _FEW:
        return paragraphs(*(loss.describe() for loss in ordered))
    groups = grouped(ordered, _without_particulars)
    return paragraphs(*(_losses_as_one(group) if group[1:] else group[0].describe() for group in groups))
