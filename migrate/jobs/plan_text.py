"""This writes proposed plans as a YAML file that people can edit, with the reasons as comments."""

from ddbmigrate.connectors.access import password_variable
from ddbmigrate.jobs.table_load import TableLoad
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.units import bytes_text
from ddbmigrate.pipeline.findings import undecided
from ddbmigrate.planfile.writing import KeyPath, write_plan
from ddbmigrate.planning.spelling import spelled_out
from ddbmigrate.results.plan import ProposedTable
from ddbmigrate.session import Session
from ddbmigrate.settings import PLAN_VERSION, PlanSettings

_TO_DECIDE = "TO DECIDE"


def as_yaml(session: Session, loads: list[TableLoad], tables: list[ProposedTable]) -> str:
    comments: dict[KeyPath, str] = {}
    for load, table in zip(loads, tables, strict=True):
        comments |= {("tables", load.request.source_name, *k): v for k, v in _comments(load, table).items()}
    addresses = [source.address for source in session.sources]
    settings = PlanSettings(
        addresses[0] if len(addresses) == 1 else tuple(addresses),
        session.target_address,
        PLAN_VERSION,
        session.plan.query,
        session.plan.exclude,
        _reader_options(session, loads) or None,
        tables={load.request.source_name: spelled_out(load.request, load.plan) for load in loads},
    )
    return write_plan(settings, comments, _header([*addresses, settings.target or ""], tables))


def _comments(load: TableLoad, table: ProposedTable) -> dict[KeyPath, str]:
    """Return the comments on one table, by their keys within its entry."""
    summary = f"{table.plan.rows or 0:,} rows, {bytes_text(table.plan.size)}"
    comments: dict[KeyPath, str] = {(): "; ".join(filter(None, [summary, *table.plan.notes, table.cursor]))}
    comments |= {(setting,): reason for setting, reason in load.plan.reasons.items()}
    hints = {hint.column: f"; consider {{{hint.setting}}}: {hint.reason}" for hint in table.suggestions}
    for column in load.plan.columns:
        if column.source is not None:
            why = "" if column.reason == "the type table" else f"; {column.reason}"
            comments["columns", column.source] = column.source_type + why + hints.get(column.source, "")
    for finding in undecided(table.findings):
        key = ("columns", finding.column) if finding.column else ()
        ways = finding.ways_out_in(f"add to the {'column' if finding.column else 'table'} below:")
        told = f"{_TO_DECIDE}: {replace(finding, ways_out=ways).describe()}"
        comments[key] = "\n".join(filter(None, [comments.get(key), told]))
    return comments


def _reader_options(session: Session, loads: list[TableLoad]) -> dict[str, str]:
    """Return the reader's options with absolute paths, and a `${VARIABLE}` in place of each secret."""
    public = session.public_options
    tables = (source.table for load in loads for source in load.request.inputs)
    located = {k: v for table in tables for k, v in table.locating_options.items() if v is not None}
    hidden = {key: f"${{{key.upper()}}}" for key in session.plan.options or () if key not in public}
    return public | located | hidden


def _header(addresses: list[str], tables: list[ProposedTable]) -> str:
    header = "Edit this plan, then run `ddbmigrate audit` and `ddbmigrate load` on it."
    if count := sum(len(undecided(table.findings)) for table in tables):
        header += f"\nA load stops until each finding marked {_TO_DECIDE} is decided. There are {count:,}."
    schemes = dict.fromkeys(address.partition("://")[0] for address in addresses if "@" in address)
    if variables := [password_variable(scheme) for scheme in schemes if scheme.isalpha()]:
        header += f"\nPasswords come from {' and '.join(variables)}, or from a prompt."
    return header
