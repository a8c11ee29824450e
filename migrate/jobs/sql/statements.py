"""The parser describes the larger statements and their clauses with these records."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from ddbmigrate.jobs.sql.tokens import Token
from ddbmigrate.mappings.design import Column
from ddbmigrate.settings import LevelSettings


class VolumeName(Struct, frozen=True):
    kind: Literal["user", "table", "named"]
    name: str = ""


class Pick(Struct, frozen=True):
    """A pick selects some of a volume's files, or by default all of them."""

    volume: VolumeName
    files: tuple[str, ...] = ()
    folder: str = ""
    regexp: str | None = None
    like: str | None = None


class Scan(Struct, frozen=True):
    pick: Pick
    format: str
    options: Mapping[str, str]  # by name in lower case
    columns: tuple[Column, ...] = ()


class LoadHistory(Struct, frozen=True):
    table: str


Relation = Scan | Pick | LoadHistory  # a pick stands for the listing of its files


class Query(Struct, frozen=True):
    tokens: tuple[Token, ...]  # with a name in place of each relation
    relations: Mapping[str, Relation]
    has_secrets: bool


class CreateTable(Struct, frozen=True):
    name: str
    if_missing: bool
    columns: tuple[Column, ...]
    required: tuple[str, ...]  # the columns declared NOT NULL
    primary_key: tuple[str, ...]
    partition: tuple[LevelSettings, ...]


class Copy(Struct, frozen=True):
    table: str
    overwrites: bool
    partition: Mapping[str, str]
    scan: Scan
    query: Query | None  # around the scan
    purges: bool
    continues: bool
    is_forced: bool
