"""This works out a command's scope: what of the source it covers, and what is left out or changed."""

import hashlib
import platform
from collections.abc import Collection, Iterable, Mapping, Sequence

import msgspec
import pyarrow as pa
from msgspec import structs

from ddbmigrate.connectors.source import Damage, Scanning
from ddbmigrate.jobs.chosen_tables import ChosenTable
from ddbmigrate.journal.slices import row_totals
from ddbmigrate.mappings.kinds import ACCEPTING
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.units import counted, listed
from ddbmigrate.pipeline.findings import Finding
from ddbmigrate.pipeline.inputs import total_rows
from ddbmigrate.planfile.merging import settings_for
from ddbmigrate.planning.request import TableRequest
from ddbmigrate.results.scope import AcceptedChange, Scope, TableScope
from ddbmigrate.session import Session
from ddbmigrate.settings import VALUE_RULES, TableSettings
from ddbmigrate.version import VERSION


def _total(counts: Iterable[int | None]) -> int | None:
    known = list(counts)
    return None if None in known else sum(filter(None, known))


def _rule_text(value: object) -> str:
    return msgspec.json.encode(value).decode() if isinstance(value, msgspec.Struct) else str(value)


def _settings_scope(
    name: str, settings: TableSettings, where: str | None, columns: Collection[str]
) -> TableScope:
    """Return the part of a table's scope that follows from its settings and the source's columns."""
    own, rules, changed = settings.rules, [], []
    for column, given in own.items():
        applied = {rule: value for rule in VALUE_RULES if (value := getattr(given, rule)) is not None}
        changed += [column] if applied and column in columns else []
        applied |= {"name": given.name} if given.name not in (None, column) else {}
        rules += [f"{column}: {rule} {_rule_text(value)}" for rule, value in applied.items()]
    left_out = [
        c for c in columns if (c in own and own[c].drop) or (settings.select and c not in settings.select)
    ]
    covered = [column for column in columns if column not in left_out]
    return TableScope(name, where, None, None, 0, [], covered, left_out, rules, changed)


def request_scope(request: TableRequest, read: int | None = None) -> TableScope:
    """Return the scope of a request. `read` counts its slices' rows, where they do not know them."""
    tables = [source.table for source in request.inputs]
    columns = dict.fromkeys(column.name for table in tables for column in table.columns)
    skipped = {
        name: rows for t in tables for name, rows in (dict.fromkeys(t.excluded) | dict(t.skipped)).items()
    }
    ranges = request.all_ranges()
    if read is None and all(whole.rows is not None for whole in ranges):
        read = total_rows(ranges)
    return replace(
        _settings_scope(request.source_name, request.settings, request.where, columns),
        rows=None if any(whole.where for whole in ranges) else read,
        rows_in_source=_total([read, *skipped.values()]),
        slices=len(ranges),
        slices_left_out=sorted(skipped),
    )


def recorded_scope(
    session: Session, chosen: ChosenTable, present: Iterable[str], findings: Iterable[Finding]
) -> TableScope:
    """Return the scope of what the journal says was brought over. `present` names the source's slices."""
    journal, name = session.table_journal(chosen.name), chosen.source_name
    places = {(session.key_of(source), name) for source in chosen.sources}
    sources = [record for place, record in journal.sources().items() if place in places]
    names = {id_: each for place in places for id_, each in journal.slice_ids(place)}
    loaded, totals = set(names.values()), row_totals(journal, names)
    skipped = {each: rows for record in sources for each, rows in record.skipped.items()}
    left_out = {each: skipped.get(each) for each in (*skipped, *present) if each not in loaded}
    settings = next((record.settings for record in sources if record.settings), chosen.settings)
    columns = dict.fromkeys(column for record in sources for column in record.source_types)
    is_keeping = (record := journal.record()) is not None and record.deletions == "keep"
    return replace(
        _settings_scope(name, settings, chosen.settings.where, columns),
        rows=totals.loaded,
        rows_in_source=_total([totals.read, *left_out.values()]),
        slices=len(loaded),
        slices_left_out=sorted(left_out),
        accepted=accepted_changes(findings),
        filtered=totals.filtered,
        rejected=totals.rejected,
        kept=None if is_keeping else 0,
        limits=[
            *(
                [f"changes of these kinds are accepted: {', '.join(settings.accept)}"]
                if settings.accept
                else []
            ),
            *(["rows that the source loses are kept"] if is_keeping else []),
        ],
    )


def accepted_changes(findings: Iterable[Finding]) -> list[AcceptedChange]:
    return [
        AcceptedChange(found.column, found.kind, found.problem, ACCEPTING[found.kind], found.count)
        for found in findings
        if found.decision == "accepted"
    ]


def _qualifications(table: TableScope) -> list[str]:
    facts: list[tuple[object, str]] = [
        (table.where, f"only rows where {table.where}"),
        (table.slices_left_out, f"without {listed(table.slices_left_out)}"),
        (table.columns_left_out, f"without the columns {listed(table.columns_left_out)}"),
        (table.changed_columns, f"rules change the values of {listed(table.changed_columns)}"),
        *(
            (True, f"{counted(each.count, 'value')} of {each.column} changed [{each.kind}]")
            if each.column
            else (True, f"{counted(each.count, 'row')} accepted [{each.kind}]")
            for each in table.accepted
        ),
        (table.rejected, f"{counted(table.rejected, 'row')} set aside"),
        (
            table.kept,
            f"the target also keeps {counted(table.kept or 0, 'row')} that the source no longer has",
        ),
        (table.of_others, f"the target also has {counted(table.of_others, 'row')} from elsewhere"),
        *((True, limit) for limit in table.limits),
    ]
    return [f"{table.name}: {text}" for applies, text in facts if applies]


def _tables_left_out(session: Session, covered: Collection[str]) -> dict[str, str]:
    def reason(name: str) -> str:
        if session.access.excludes(name):
            return "excluded"
        if any(each.table == name for each in session.all_damage()):
            return "it cannot be read"
        return "not in the plan" if settings_for(session.plan, name) is None else "not chosen"

    names = (name for source in session.sources for name in session.executor.retrying(source.table_names))
    return {name: reason(name) for name in names if name not in covered}


def _with_damage_left_out(table: TableScope, damage: Iterable[Damage]) -> TableScope:
    if not (damaged := {each.slice for each in damage if each.table == table.name and each.slice}):
        return table
    return replace(table, rows_in_source=None, slices_left_out=sorted(damaged.union(table.slices_left_out)))


def scope_of(session: Session, tables: Sequence[TableScope], settings: Mapping[str, TableSettings]) -> Scope:
    """Return the whole scope. `settings` are those in force, by table."""
    left_out = _tables_left_out(session, {table.name for table in tables})
    qualifications = [f"tables left out: {listed(left_out)}"] if left_out else []
    qualifications += (
        [f"the source is the result of the query {session.plan.query}"] if session.plan.query else []
    )
    qualifications += (
        [f"patterns excluded: {', '.join(session.plan.exclude)}"] if session.plan.exclude else []
    )
    qualifications += [f"{each.where or each.table} cannot be read" for each in session.all_damage()]
    qualifications += [
        text for each in session.sources if isinstance(each, Scanning) for text in each.warnings
    ]
    in_force = structs.replace(
        session.plan,
        source=session.source_address,
        target=session.target_address,
        options=dict(sorted(session.public_options.items())),
        defaults=None,
        tables=dict(sorted(settings.items())),
    )
    plan_file = session.plan_file.path if session.plan_file else None
    return Scope(
        qualifications + [text for table in tables for text in _qualifications(table)],
        [_with_damage_left_out(table, session.all_damage()) for table in tables],
        left_out,
        _total(table.rows for table in tables),
        _total(table.rows_in_source for table in tables),
        hashlib.sha256(msgspec.json.encode(in_force)).hexdigest(),
        str(plan_file) if plan_file else None,
        hashlib.sha256(plan_file.read_bytes()).hexdigest() if plan_file else None,
        {"ddbmigrate": VERSION, "Python": platform.python_version(), "pyarrow": pa.__version__},
    )
