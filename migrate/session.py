"""A session holds what one command has open: its plan, sources, target, journal and executor."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Literal

from msgspec import Struct, field, structs

from ddbmigrate.connectors.access import Access, without_secrets
from ddbmigrate.connectors.registry import identity_of, open_source, open_target
from ddbmigrate.connectors.source import Damage, Scanning, Source
from ddbmigrate.connectors.target import Target
from ddbmigrate.journal.database import Journal
from ddbmigrate.journal.in_target import open_journal
from ddbmigrate.journal.table_journal import TableJournal
from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.types import DdbType
from ddbmigrate.options import Location, Options, as_bytes, as_list, as_pairs, table_settings
from ddbmigrate.pipeline.executor import Executor
from ddbmigrate.planfile.addresses import is_plan_file
from ddbmigrate.planfile.locations import PlanFile
from ddbmigrate.settings import PlanSettings, TableSettings

_DEFAULT_SPILL_LIMIT = 4 * 10**9
_SLICES_IN_LIMIT = 10
_SHARED = "a folder that every worker has at the same path"
# What a source must know of the command: that it only looks, or that it will come back for more.
Purpose = Literal["scan", "sync", "dry sync"] | None


class _Opened(Struct):
    """This is what a session shares with those that are derived from it."""

    stack: ExitStack
    target: Target | None = None
    journal: Journal | None = None


class Session(Struct, frozen=True, dict=True):
    plan: PlanSettings
    plan_file: PlanFile | None
    overrides: TableSettings  # from options, which come before the plan
    options: Options
    executor: Executor
    origins: list[object]
    _opened: _Opened
    purpose: Purpose = None
    started: float = field(default_factory=time.time)  # before anything of the source was looked at
    damage: list[Damage] = []  # that a scan has met; see `all_damage`

    @cached_property
    def access(self) -> Access:
        ask_password = self.options.get("ask_password")
        has_state = self.purpose == "sync" and self.state_folder.exists()
        cache = self.cache_folder if has_state else None
        options, exclude = self.plan.options or {}, self.plan.exclude or ()
        planned = options.keys() - as_pairs(self.options, "options").keys()
        return Access(
            options,
            self.plan.query,
            ask_password,
            self._columns_as_text(),
            exclude,
            goes_past_damage=self.purpose == "scan",
            is_sync=self.purpose in ("sync", "dry sync"),
            cache=cache,
            slice_bytes=self.spill_limit // _SLICES_IN_LIMIT,
            workers=self._opened.stack.enter_context(self.executor.workers()),
            folders=dict.fromkeys(planned, self.plan_file.path.absolute().parent) if self.plan_file else {},
        )

    @cached_property
    def sources(self) -> list[Source]:
        sources = []
        for origin in self.origins:
            if isinstance(origin, Source):  # opened by the caller, who also closes it
                sources.append(origin)
                continue
            sources.append(self.executor.retrying(open_source, origin, self.access))
            self._opened.stack.callback(sources[-1].close)
        self._check_target_is_apart(sources)
        for source in sources:
            self.executor.check_readable(source.address)
        if len(set(map(self.key_of, sources))) < len(sources):
            raise UsageError("the plan lists the same source twice", remedy="List each source once.")
        return sources

    def all_damage(self) -> list[Damage]:
        """Return what a scan has left out, as the sources noted it or as it was met in reading them."""
        noted = (each for source in self.sources if isinstance(source, Scanning) for each in source.damage)
        return list(dict.fromkeys([*noted, *self.damage]))

    def _check_target_is_apart(self, sources: list[Source]) -> None:
        """Refuse a target inside its source, which would be read as part of it the next time."""
        target = self.target_address
        for address in (source.address for source in sources if target and os.path.isabs(target)):
            if os.path.isdir(address) and Path(target or "").resolve().is_relative_to(
                Path(address).resolve()
            ):
                raise UsageError("the target lies inside the source", target, "Choose a folder outside it.")

    @property
    def target(self) -> Target:
        if self.plan.target is None:
            remedy = "Add one after the source: dolphindb://user@host:8848/database, or a folder for a stage."
            raise UsageError("no target is given", remedy=remedy)
        if self._opened.target is None:
            target = self._opened.target = open_target(
                self.plan.target, Access(ask_password=self.options.get("ask_password"))
            )
            self._opened.stack.callback(target.close)
            if os.path.exists(target.address):
                self.executor.check_readable(target.address)
        return self._opened.target

    @property
    def optional_target(self) -> Target | None:
        return None if self.plan.target is None else self.target

    @property
    def target_address(self) -> str | None:
        return None if self.plan.target is None else self.target.address

    @property
    def state_folder(self) -> Path:
        state = self.options.get("state")
        return Path(state).expanduser().absolute() if state else self.target.state_folder

    @property
    def cache_folder(self) -> Path:
        return self.state_folder / "cache"

    @property
    def journal(self) -> Journal:
        """Return the journal. Until tables are claimed it is a private copy, and nothing done to it lasts."""
        return self._opened.journal or self._open_journal(writing=False)

    def table_journal(self, name: str) -> TableJournal:
        return TableJournal(self.journal, name)

    def claim(self, names: Sequence[str]) -> None:
        """Open the journal for writing, and hold these tables until the session ends."""
        if self._opened.journal is None or self._opened.journal.is_private:
            self._open_journal(writing=True)
            if os.path.isabs(self.target.address):
                self.executor.check_shared(self.target.state_folder, f"Put the stage in {_SHARED}.")
            self.executor.check_shared(
                self.state_folder, f"Spill files go there. With --state, name {_SHARED}."
            )
        self.journal.claim(names)

    def close_journal(self, *, goes_on_without: bool = False) -> None:
        """Close a damaged journal. The next use opens it again, unless the session `goes_on_without` it."""
        if self._opened.journal:
            self._opened.journal.close()
        self._opened.journal = (
            open_journal(Path(), None, self.executor, writing=False) if goes_on_without else None
        )

    def _open_journal(self, *, writing: bool) -> Journal:
        target = self.optional_target
        journal = open_journal(
            self.state_folder if target else Path(), target, self.executor, writing=writing
        )
        self._opened.stack.callback(journal.close)
        self._opened.journal = journal
        return journal

    def with_source(self, source: object, options: Options) -> "Session":
        """Return a session for another source and other options, with the same target and journal."""
        return replace(self, origins=[source], options=options, overrides=table_settings(options))

    def key_of(self, source: Source) -> str:
        """Return what the journal calls the source."""
        return f"{identity_of(source)} {self.plan.query}" if self.plan.query else identity_of(source)

    @property
    def spill_limit(self) -> int:
        """Return the bytes of disk that a database's rows may take on their way."""
        return as_bytes(self.options.get("spill_limit", _DEFAULT_SPILL_LIMIT))

    @property
    def source_address(self) -> str:
        return ", ".join(source.address for source in self.sources)

    @property
    def public_options(self) -> dict[str, str]:
        """Return the reader's options that are not secrets."""
        options = (self.plan.options or {}).items()
        return {key: value for key, value in options if without_secrets(f"{key}=x") == f"{key}=x"}

    def _columns_as_text(self) -> frozenset[str]:
        tables = [self.overrides, self.plan.defaults or TableSettings(), *(self.plan.tables or {}).values()]
        return frozenset(
            name
            for table in tables
            for name, column in table.rules.items()
            if column.format or column.split or (column.type and DdbType.parse(column.type).family == "text")
        )


@contextmanager
def open_session(
    source: object, target: Location | None, options: Options, executor: Executor, purpose: Purpose = None
) -> Iterator[Session]:
    """Open a session on an address, a path, a frame, a list of these (shards), or a plan file."""
    plan_file = None
    origins = list(source) if isinstance(source, list | tuple) else [source]
    plan = PlanSettings(source=())
    if isinstance(source, str | os.PathLike) and is_plan_file(Path(source)):
        from ddbmigrate.planfile.reading import read_plan

        plan = read_plan(Path(source))
        plan_file = PlanFile(Path(source), plan)
        origins = list(as_list(plan.source))
    plan = structs.replace(
        plan,
        target=plan.target if target is None else os.fspath(target),
        query=options.get("query", plan.query),
        exclude=(*(plan.exclude or ()), *as_list(options.get("exclude"))) or None,
        options={
            **(plan.options or {}),
            **{key: str(value) for key, value in as_pairs(options, "options").items()},
        },
    )
    with ExitStack() as stack:
        opened = _Opened(stack)
        yield Session(plan, plan_file, table_settings(options), options, executor, origins, opened, purpose)
        if opened.journal:
            opened.journal.publish(patient=False)
