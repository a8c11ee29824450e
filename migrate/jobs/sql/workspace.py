"""A workspace holds what a statement works on: the target's tables, its journal and the volumes."""

from collections.abc import Callable, Mapping

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct, field

from ddbmigrate.connectors.access import unknown_name
from ddbmigrate.connectors.files import DataFile
from ddbmigrate.connectors.target import Target
from ddbmigrate.connectors.volumes.catalogue import Catalogue
from ddbmigrate.connectors.volumes.volume import Volume, inside
from ddbmigrate.jobs.sql.statements import Pick, VolumeName
from ddbmigrate.journal.in_target import incoming_name
from ddbmigrate.journal.state import read_state
from ddbmigrate.journal.table_journal import TableJournal
from ddbmigrate.mappings.design import Key, TableDesign
from ddbmigrate.mappings.errors import Interrupted, UsageError
from ddbmigrate.mappings.names import legal_name
from ddbmigrate.session import Session
from ddbmigrate.writing.counts import target_counts
from ddbmigrate.writing.removal import finish_removals


def table_name(spelt: str) -> str:
    """Return a table's name in the target. That has no schemas, so `sales.fills` is `sales_fills`."""
    schema, _, rest = spelt.partition(".")
    return legal_name(rest if rest and schema.lower() == "public" else spelt, "t")


class Workspace(Struct):
    session: Session
    max_rows: int
    confirm: Callable[[str], bool] | None
    catalogue: Catalogue = field(default_factory=Catalogue)

    def ask(self, removal: str) -> None:
        if self.confirm and not self.confirm(removal):
            raise Interrupted("not confirmed; nothing was removed")

    @property
    def target(self) -> Target:
        if self.session.optional_target is None:
            remedy = "Give --target dolphindb://user@host:8848/database, or a folder for a stage."
            raise UsageError("tables live in a target, and none is given", remedy=remedy)
        return self.session.target

    def journal_of(self, table: str) -> TableJournal:
        self.target  # noqa: B018 (first, for its own error where none is given)
        return self.session.table_journal(table)

    def claim(self, table: str) -> TableJournal:
        """Hold a table until the statement ends, and return its journal, which may now be written."""
        target, session = self.target, self.session
        session.claim([table])
        finish_removals(target, session.executor, session.journal, table)
        return session.table_journal(table)

    def counts(self, design: TableDesign) -> dict[Key | None, int]:
        return target_counts(self.target, self.session.executor, design)

    def _listed(self) -> dict[str, str]:
        """Return the tables of the target's own database, by their names in lower case."""
        return {name.lower(): name for name in self.session.executor.retrying(self.target.table_names)}

    def _design(self, name: str, listed: Mapping[str, str]) -> TableDesign | None:
        """Describe a table.

        The journal knows those in other databases, and the keys that a server does not show.
        """
        session = self.session
        if self.journal_of(name).record() and (
            design := read_state(session.journal, self.target, session.executor, name).existing
        ):
            return design
        return session.executor.retrying(self.target.describe, "", listed[name]) if name in listed else None

    def designs(self) -> list[TableDesign]:
        listed, journal = self._listed(), self.session.journal
        names = {*listed, *(name for place, name in journal.table_names() if place == journal.place)}
        return [design for name in sorted(names) if (design := self._design(name, listed))]

    def find_table(self, spelt: str) -> TableDesign | None:
        listed = self._listed()
        for name in dict.fromkeys((spelt.lower(), table_name(spelt).lower())):
            if design := self._design(name, listed):
                return design
            if (incoming := self.journal_of(incoming_name(name)).record()) and incoming.phase == "swapping":
                self.claim(name)  # which ends an overwrite between its two renames
                return self._design(name, listed)
        return None

    def table(self, spelt: str) -> TableDesign:
        if (design := self.find_table(spelt)) is None:
            raise unknown_name("table", spelt, [design.name for design in self.designs()])
        return design

    def table_volume(self, table: str) -> Volume:
        return self.catalogue.table_volume(str(self.target.state_folder), table)

    def volume(self, name: VolumeName) -> Volume:
        if name.kind == "table":
            return self.table_volume(self.table(name.name).name)
        return self.catalogue.user_volume() if name.kind == "user" else self.catalogue.volume(name.name)

    def picked(self, pick: Pick) -> tuple[Volume, list[DataFile]]:
        volume = self.volume(pick.volume)
        if pick.files:
            paths = dict.fromkeys(map(inside, pick.files))
            return volume, list(self.session.executor.map(volume.file, paths))
        files = volume.files_under(pick.folder)
        if pick.like is not None:
            files = _matching(pc.match_like, pick.like, {file.name: file for file in files})
        if pick.regexp is not None:
            by_url = {volume.url_of(file.name): file for file in files}
            files = _matching(pc.match_substring_regex, pick.regexp, by_url)
        return volume, files


def _matching(match: Callable[..., pa.Array], pattern: str, files: Mapping[str, DataFile]) -> list[DataFile]:
    try:
        found = match(pa.array(list(files), pa.string()), pattern).to_pylist()
    except pa.ArrowInvalid as error:
        raise UsageError(str(error), remedy="Write the pattern in RE2's syntax, as in '.*[.]csv'.") from None
    return [file for file, is_wanted in zip(files.values(), found, strict=True) if is_wanted]
