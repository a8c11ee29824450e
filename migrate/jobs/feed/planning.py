"""A feed has the usual plan, with defaults for a table that grows and a run that nobody watches."""

from msgspec import structs

from ddbmigrate.connectors.streams.columns import envelope_types
from ddbmigrate.connectors.streams.feed import VALUE, Feed, Listening
from ddbmigrate.jobs.feed.batches import BatchSource
from ddbmigrate.jobs.selection import select_tables
from ddbmigrate.jobs.table_load import TableLoad, plan_loads
from ddbmigrate.journal.state import TableState
from ddbmigrate.mappings.design import TableDesign
from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.mappings.kinds import REJECTABLE, Kind
from ddbmigrate.mappings.names import legal_name
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.types import LONG, STRING, DdbType
from ddbmigrate.pipeline.executor import Executor
from ddbmigrate.planfile.merging import adds_column, merge, settings_for
from ddbmigrate.planning.continuity import check_belongs
from ddbmigrate.planning.fitting import fit_to_existing
from ddbmigrate.planning.request import TableRequest
from ddbmigrate.session import Session
from ddbmigrate.settings import ColumnSettings, LevelSettings, TableSettings

_BUCKETS = 8
# Nobody is there to decide, so whatever the user has not accepted is set aside.
_DECISIONS = TableSettings(reject=tuple(sorted(REJECTABLE)), accept=(Kind.DUPLICATE_KEY,))


def asked_settings(session: Session, feed: Feed) -> TableSettings:
    settings = merge(settings_for(session.plan, feed.name) or TableSettings(), session.overrides)
    if settings.mode == "overwrite":
        raise UsageError(
            "a feed only adds rows", feed.address, "Use --mode append, or another name with --as."
        )
    if any(rule.fill and rule.fill.method != "value" for rule in settings.rules.values()):
        remedy = "Fill with a constant, or fill when you query."
        raise UsageError("a feed cannot fill gaps from other rows", feed.address, remedy)
    return settings


def for_feed(session: Session, feed: Feed, executor: Executor) -> Session:
    """Return the session with a feed's decisions, and only those options that later runs must repeat."""
    defaults = merge(_DECISIONS, session.plan.defaults or TableSettings())
    plan = structs.replace(session.plan, options=dict(feed.row_options), defaults=defaults)
    return replace(session, plan=plan, executor=executor)


def _target_name(settings: TableSettings, field: str) -> str:
    return settings.rule_for(field).name or legal_name(field)


def _type_in(design: TableDesign | None, name: str) -> DdbType | None:
    return next((c.type for c in design.columns if c.name.lower() == name.lower()), None) if design else None


def point_field(settings: TableSettings, existing: TableDesign | None) -> str | None:
    """Return the field that goes to an IOTANY column, if there is one."""
    default = _target_name(settings, VALUE) if settings.engine == "IOTDB" else None
    column = existing.iotany if existing else settings.iotany or default
    renamed = (name for name, rule in settings.rules.items() if column and rule.name == column)
    return next(renamed, column)


def declared_fields(settings: TableSettings) -> dict[str, DdbType]:
    """Return the fields whose rules tell how to read them, even before a message has them."""
    fields = {}
    for name, rule in settings.rules.items():
        if adds_column(rule):
            continue
        if rule.format or rule.split or rule.drop:
            fields[name] = STRING
        elif rule.integer:
            fields[name] = LONG
        elif rule.type:
            asked = DdbType.parse(rule.type)
            fields[name] = STRING if asked.family in ("text", "blob") else asked
    return fields


def type_in_table(settings: TableSettings, existing: TableDesign | None, field: str) -> DdbType | None:
    """Return the type in which to read a field that someone else's table has a column for."""
    found = _type_in(existing, _target_name(settings, field))
    return STRING if found and found.family in ("text", "blob") else found


def plan_feed(
    session: Session, feed: Feed, source: BatchSource, listening: Listening, points: str | None
) -> TableLoad:
    """Plan a feed's table. `points` is the field that goes to an IOTANY column, and is planned as text."""
    own = replace(session, origins=[source])

    def prepare(asked: TableRequest, state: TableState) -> tuple[TableRequest, TableState]:
        if state.record and state.existing is None and state.record.was_made:
            listening.note("the table was gone, with the rows that it had; it is made anew")
            state.journal.set_phase("creating")
            state = state.reread()
        request, state = fit_to_existing(asked, state)
        check_belongs(request, state, session.target)
        defaults = _fitted(feed, request.settings, request.fixed) if request.fixed else TableSettings()
        if not (request.fixed or session.target.shared_kind):
            defaults = _layout(feed, request.settings, points)
        as_text = {points: ColumnSettings(type="STRING")} if points else {}
        settings = merge(merge(defaults, request.settings), TableSettings(columns=as_text))
        return replace(request, may_add_columns=True).with_settings(settings), state

    return plan_loads(own, select_tables(own)[0], prepare)[0]


def _fitted(feed: Feed, settings: TableSettings, design: TableDesign) -> TableSettings:
    """Leave out the columns that only describe a message, where a table that exists lacks them."""
    lacking = (name for name in envelope_types(feed) if not _type_in(design, _target_name(settings, name)))
    return TableSettings(columns=dict.fromkeys(lacking, ColumnSettings(drop=True)))


def _layout(feed: Feed, settings: TableSettings, points: str | None) -> TableSettings:
    """Partition by day, or by key where rows merge, since they do so only within a partition."""
    subject, clock = (_target_name(settings, name) for name in (feed.subject, feed.clock))
    sort_columns = settings.sort_columns or (subject, clock)
    engine = settings.engine or ("IOTDB" if points else "PKEY" if settings.primary_key else "TSDB")
    merges = settings.mode == "upsert" or settings.keep_duplicates in ("FIRST", "LAST")
    key = settings.primary_key or (settings.sort_columns if merges else None)
    levels: tuple[LevelSettings, ...] = (LevelSettings("VALUE", clock, "DATE"),)
    if engine == "IOTDB":
        by_point = LevelSettings("HASH", sort_columns[0], buckets=_BUCKETS)
        levels = (by_point, LevelSettings("VALUE", sort_columns[-1], "DATE"))
    elif key:
        levels = (LevelSettings("HASH", key[0], buckets=_BUCKETS),)
    return TableSettings(
        engine=engine,
        partition=levels,
        sort_columns=sort_columns if engine in ("TSDB", "IOTDB") else None,
        iotany=_target_name(settings, points) if points else None,
        source_row=False,
    )
