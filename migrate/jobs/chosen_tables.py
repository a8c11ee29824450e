"""This chooses the source tables that a command covers, without opening any."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

from msgspec import Struct
from msgspec.structs import replace

from ddbmigrate.connectors.access import unknown_name
from ddbmigrate.connectors.source import (
    Inferring,
    Renaming,
    Slicing,
    Source,
)
from ddbmigrate.journal.database import DamagedJournal
from ddbmigrate.mappings.errors import SourceError, UsageError
from ddbmigrate.mappings.names import legal_names
from ddbmigrate.mappings.records import replace as with_fields
from ddbmigrate.mappings.units import listed
from ddbmigrate.options import as_list
from ddbmigrate.planfile.locations import errors_in_plan
from ddbmigrate.planfile.merging import merge, settings_for
from ddbmigrate.rules import normalise
from ddbmigrate.session import Session
from ddbmigrate.settings import TableSettings


class ChosenTable(Struct, frozen=True):
    """This is a source table that a command covers, before any of it is opened."""

    source_name: str
    name: str  # in the target
    settings: TableSettings
    sources: list[Source]
    former_columns: tuple[str, ...] = ()  # rules may name them, though the source may have dropped them
    former_rules: tuple[TableSettings, ...] = ()  # under which earlier runs loaded it


def left_out_tables(session: Session, chosen: Collection[str]) -> list[str]:
    """Name the loaded tables that the source has lost, and the source's tables that the plan omits."""
    notes, loaded = list[str](), session.journal.tables_by_source()
    for source in session.sources:
        present = session.executor.retrying(source.table_names)
        known = {name for key, name in loaded if key == session.key_of(source)}
        gone = sorted(known.difference(chosen, present))
        notes += map(gone_note, gone)
        if unlisted := [
            name
            for name in present
            if settings_for(session.plan, name) is None and not session.access.excludes(name)
        ]:
            notes.append(f"the plan does not list {listed(unlisted)}, which the source has")
    return notes


def gone_note(name: str) -> str:
    return f"{name} is no longer in the source; its rows stay in the target"


def choose_tables(session: Session, *, as_recorded: bool = False, pins: bool = False) -> list[ChosenTable]:
    """List the tables without opening any. `as_recorded` gives each the name that it was loaded under.

    `pins` has a live source keep the slices of its first load.
    """
    holders: dict[str, list[Source]] = {}
    for source in session.sources:
        if isinstance(source, Inferring):
            source.plan_tables(_file_patterns(session))
        if isinstance(source, Renaming):
            with suppress(DamagedJournal):  # the command says what to do about that
                key, journal = session.key_of(source), session.journal
                source.keep_names(journal.slices_by_table(key), journal.records_by_table(key))
        for name in session.executor.retrying(source.table_names):
            holders.setdefault(name, []).append(source)
    if not holders:
        notes = [note for source in session.sources for note in source.notes]
        raise SourceError(
            "it holds no table", session.source_address, "\n".join(notes) or "Check the address."
        )
    names = _chosen_names(session, holders)
    if session.overrides.name and len(names) > 1:
        raise UsageError(
            f"--as names one table, and {len(names)} are chosen", remedy="Pick one with --table."
        )
    legal = dict(zip(holders, legal_names(holders, "t"), strict=True))
    settings = {name: table_settings(session, name) for name in names}
    chosen = [
        ChosenTable(name, settings[name].name or legal[name], settings[name], holders[name]) for name in names
    ]
    with suppress(DamagedJournal):
        loaded = session.journal.tables_by_source()
        chosen = [
            _with_history(session, each, loaded, as_recorded, pins) if loaded else each for each in chosen
        ]
    return chosen


def _file_patterns(session: Session) -> dict[str, tuple[str, ...]]:
    """Return the tables that the plan or the options name, each with the patterns that pick its files."""
    if session.plan.defaults and session.plan.defaults.files:
        raise UsageError("`files` cannot be among the defaults", remedy="Give each table its own.")
    entries = session.plan.tables or {}
    named = dict.fromkeys(() if entries else as_list(session.options.get("table")), ())
    return {**named, **{name: entry.files or () for name, entry in entries.items()}}


def _with_history(
    session: Session,
    chosen: ChosenTable,
    loaded: dict[tuple[str, str], list[str]],
    as_recorded: bool,
    pins: bool,
) -> ChosenTable:
    key = session.key_of(chosen.sources[0]), chosen.source_name
    if as_recorded and not chosen.settings.name and len(fed := loaded.get(key, [])) == 1:
        record = session.table_journal(fed[0]).record()
        chosen = with_fields(chosen, name=(record.replaces or record.design).name) if record else chosen
    recorded = session.table_journal(chosen.name).sources()
    for source in chosen.sources:
        earlier = recorded.get((session.key_of(source), chosen.source_name))
        if earlier and earlier.slices and pins and isinstance(source, Slicing):
            source.keep_slices(chosen.source_name, earlier.slices)
    columns = (name for each in recorded.values() for name in (each.settings and each.settings.columns) or ())
    # Their types are the table's, which a run that replaces the table is not bound by.
    rules = tuple(
        TableSettings(columns={n: replace(rule, type=None) for n, rule in each.settings.rules.items()})
        for each in recorded.values()
        if each.settings and chosen.settings.mode != "overwrite"
    )
    return with_fields(chosen, former_columns=tuple(dict.fromkeys(columns)), former_rules=rules)


def gone_tables(session: Session, present: Collection[str]) -> list[str]:
    """Name the loaded tables that the plan or the options ask for, and that the source no longer has."""
    asked = [*as_list(session.options.get("table")), *(session.plan.tables or ())]
    with suppress(DamagedJournal):
        keys = set(map(session.key_of, session.sources))
        loaded = {name for key, name in session.journal.tables_by_source() if key in keys} if asked else set()
        gone = sorted(loaded.difference(present))
        return [name for name in gone if any(name == each or fnmatchcase(name, each) for each in asked)]
    return []


def _chosen_names(session: Session, names: Collection[str]) -> list[str]:
    patterns = as_list(session.options.get("table"))

    def matches(name: str, pattern: str) -> bool:
        return name == pattern or (pattern not in names and fnmatchcase(name, pattern))

    gone = gone_tables(session, names)
    for pattern in [*patterns, *(session.plan.tables or ())]:
        if pattern not in names and not any(matches(name, pattern) for name in (*names, *gone)):
            with errors_in_plan(session.plan_file, pattern):
                raise unknown_name("table", pattern, names)
    planned = [name for name in names if settings_for(session.plan, name) is not None]
    chosen = [name for name in planned if not patterns or any(matches(name, pattern) for pattern in patterns)]
    if chosen and not (chosen := [name for name in chosen if not session.access.excludes(name)]):
        raise UsageError("every chosen table is excluded", remedy="Give --exclude a narrower pattern.")
    if not chosen and gone:
        remedy = "Its rows stay in the target. Check the address, or choose other tables."
        raise SourceError(f"it no longer has {listed(gone)}", session.source_address, remedy)
    if not chosen:
        raise UsageError("the plan lists none of the chosen tables", remedy="Add them under `tables`.")
    return chosen


def table_settings(session: Session, name: str, columns: Sequence[str] | None = None) -> TableSettings:
    settings = merge(settings_for(session.plan, name, columns) or TableSettings(), session.overrides)
    return replace(settings, where=normalise(settings.where)) if settings.where else settings
