"""The parser returns each statement as one of these records."""

from collections.abc import Mapping
from dataclasses import dataclass, field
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


class Listing(Struct, frozen=True):
    pick: Pick


class LoadHistory(Struct, frozen=True):
    table: str


Relation = Scan | Listing | LoadHistory


class Query(Struct, frozen=True):
    tokens: tuple[Token, ...]  # with a name in place of each relation
    relations: Mapping[str, Relation]
    is_discreet: bool


@dataclass(frozen=True)
class CreateConnection:
    name: str
    if_missing: bool
    kind: str
    settings: Mapping[str, str] = field(repr=False)


class CreateVolume(Struct, frozen=True):
    name: str
    if_missing: bool
    recursive: bool
    location: str | None
    connection: str | None


class CreateTable(Struct, frozen=True):
    name: str
    if_missing: bool
    columns: tuple[Column, ...]
    required: tuple[str, ...]  # the columns declared NOT NULL
    primary_key: tuple[str, ...]
    partition: tuple[LevelSettings, ...]


class Drop(Struct, frozen=True):
    what: str  # TABLE, VOLUME or CONNECTION
    name: str
    if_present: bool


class Show(Struct, frozen=True):
    what: str  # TABLES, VOLUMES or CONNECTIONS


class Describe(Struct, frozen=True):
    what: str  # TABLE or VOLUME
    name: str


class Refresh(Struct, frozen=True):
    volume: str


class Truncate(Struct, frozen=True):
    table: str
    if_present: bool


@dataclass(frozen=True)
class Put:
    sources: tuple[str, ...] = field(repr=False)  # a URL may hold a token
    place: Pick


class Get(Struct, frozen=True):
    pick: Pick
    folder: str


class Remove(Struct, frozen=True):
    pick: Pick


class Copy(Struct, frozen=True):
    table: str
    overwrites: bool
    partition: Mapping[str, str]
    scan: Scan
    query: Query | None  # around the scan
    purges: bool
    continues: bool
    is_forced: bool


class Export(Struct, frozen=True):
    place: Pick
    query: Query
    format: str
    options: Mapping[str, str]


Action = (
    Query | Listing | Show | Describe | Refresh | Drop | Truncate
    | CreateConnection | CreateVolume | CreateTable | Put | Get | Remove | Copy | Export
)  # fmt: skip


class Statement(Struct, frozen=True):
    verb: str
    line: int
    action: Action
