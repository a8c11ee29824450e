"""`types` shows the type tables."""

import importlib
import pkgutil
from dataclasses import dataclass

from ddbmigrate.commands.calling import command
from ddbmigrate.connectors.access import unknown_name
from ddbmigrate.mappings import tables


@dataclass(frozen=True)
class TypeRow:
    source: str
    target: str
    wider: list[str]  # taken, in this order, where the data does not fit
    note: str


@dataclass(frozen=True)
class TypesResult:
    tables: dict[str, list[TypeRow]]
    exit_code = 0


@command
def types(source: str | None = None) -> TypesResult:
    """Return the type table for one kind of source, such as kdb, mysql or odbc, or those for all."""
    known = [module.name for module in pkgutil.iter_modules(tables.__path__)]
    if source is not None and source.lower() not in known:
        raise unknown_name("type table", source, known)
    return TypesResult({name: _rows(name) for name in (known if source is None else [source.lower()])})


def _rows(name: str) -> list[TypeRow]:
    rules = importlib.import_module(f"{tables.__name__}.{name}").RULES
    return [
        TypeRow(rule.source, rule.shown_target or str(rule.target), list(map(str, rule.wider)), rule.note)
        for rule in rules
    ]
