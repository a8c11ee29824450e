"""This sorts the slices that are to be read into those that are appended, compared, left out or held."""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec import Struct, field

from ddbmigrate.connectors.source import samples_differ
from ddbmigrate.jobs.reconcile import recognition
from ddbmigrate.jobs.reconcile.comparison import keepable_columns
from ddbmigrate.jobs.reconcile.copies import duplicate_rows, not_rejectable
from ddbmigrate.jobs.reconcile.recognition import Recognised
from ddbmigrate.jobs.reconcile.sides import SourceSide, TargetSide
from ddbmigrate.jobs.reconcile.successors import likeness_columns
from ddbmigrate.jobs.table_load import TableLoad
from ddbmigrate.journal.records import SliceDetails, SliceRecord
from ddbmigrate.mappings.design import Key
from ddbmigrate.mappings.kinds import Kind
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.types import SYMBOL
from ddbmigrate.mappings.units import listed
from ddbmigrate.pipeline.findings import Finding
from ddbmigrate.pipeline.inputs import Place, SliceRange
from ddbmigrate.pipeline.multisets import digest_of
from ddbmigrate.planning.matching import mixed_with
from ddbmigrate.planning.origins import Origins


class Replacement(Struct, frozen=True):
    """This range takes the place of some records, or of rows that no slice of its source wrote."""

    whole: SliceRange
    records: Sequence[SliceRecord] = ()
    recognised: Recognised | None = None  # where its rows, and not its name, showed this

    @property
    def has_moved(self) -> bool:
        return bool(self.recognised or (self.records and self.records[0].place != self.whole.place))


def recognitions(replacements: Iterable[Replacement]) -> list[Recognised]:
    """Return each recognition once. The ranges of a live source share one."""
    return list({id(each.recognised): each.recognised for each in replacements if each.recognised}.values())


def slice_digest(load: TableLoad, source: SourceSide, whole: SliceRange) -> str:
    """Return the digest that a slice's record keeps, or nothing where the table's rows can recognise it."""
    if not load.needs_digests:
        return ""
    return str(digest_of(replace(source, survivors={}).all_rows(whole), load.plan.data_columns))


def _has_other_children(found: Recognised) -> bool:
    """Tell whether rows that seem to have moved came with other children, which would not join them."""
    own = found.ranges[0].slice.families
    return bool(found.continues) and all(samples_differ(r.details.families, own) for r in found.continues)


def _may_lack_values(source: SourceSide, whole: SliceRange) -> bool:
    """Tell whether an upsert of this range could empty a column that the source has lost."""
    empty = keepable_columns(source, whole)
    return empty is None or bool(empty) or source.plan.lacks_columns


class Sorting(Struct, eq=False):
    """These are one table's slices by their fate so far. A comparison can change it."""

    load: TableLoad
    source: SourceSide
    target: TargetSide
    origins: Origins
    vanished: list[SliceRecord]  # with rows in the target
    appended: list[SliceRange] = []
    replacements: list[Replacement] = []
    unchanged: list[Replacement] = []  # known by their digest, so not compared
    copies: list[SliceRange] = []
    repeats: Counter[Key | None] = field(default_factory=Counter)
    findings: list[Finding] = []
    held: set[str] = set()
    digests: dict[SliceRange, str] = {}

    @classmethod
    def of(
        cls, load: TableLoad, ranges: Sequence[SliceRange], source: SourceSide, target: TargetSide
    ) -> "Sorting":
        state, request = load.state, load.request
        sorting = cls(
            load, source, target, load.origins, [r for r in load.slices.gone if state.written[r.id]]
        )
        changed = [r for r in load.slices.outdated if state.written[r.id] or r.details.is_unsure]
        outdated: dict[Place, list[SliceRecord]] = {}
        for record in changed:
            outdated.setdefault(record.place, []).append(record)
        leaving = [*sorting.vanished, *changed]
        by_digest = {
            r.details.digest: r for r in leaving if r.details.digest and r.id not in state.unfinished
        }
        new = []
        for whole in ranges:
            same = by_digest.pop(sorting.digest(whole), None) if by_digest else None
            # A slice that looks as it did is read again only because others have upserted since.
            if same and (same.place, same.fingerprint) != (whole.place, whole.slice.fingerprint):
                sorting.unchanged.append(Replacement(whole, [same]))
            elif whole.place in outdated and (not request.only_upserts or _may_lack_values(source, whole)):
                sorting.replacements.append(Replacement(whole, outdated[whole.place]))
            else:
                new.append(whole)
        is_upsert = load.plan.settings.mode == "upsert"
        found = [] if is_upsert else recognition.recognise(load, source.of(new), target, leaving)
        if sorting.vanished or not load.plan.design.merge_key:
            sorting._look_for_rows_of_others(leaving)
        for recognised in found:
            sorting.place(recognised, is_copy=_has_other_children(recognised))
        placed = {whole for recognised in found for whole in recognised.ranges}
        sorting.appended += [whole for whole in new if whole not in placed]
        if not (is_upsert or load.plan.design.merge_key):
            sorting._hold_restatements()
        return sorting

    def digest(self, whole: SliceRange) -> str:
        if whole not in self.digests:
            self.digests[whole] = slice_digest(self.load, self.source, whole)
        return self.digests[whole]

    def _look_for_rows_of_others(self, leaving: Sequence[SliceRecord]) -> None:
        """Find the changed files that have taken in another's rows, as a merged or cumulative one has."""
        load, written = self.load, self.load.state.written
        residents = Counter(key for record in load.state.slices for key in written[record.id])

        def has_company(each: Replacement) -> bool:
            own = Counter(key for record in each.records for key in written[record.id])
            return any(residents[key] > own[key] for key in self.source.keys_of(each.whole))

        files = [each for each in self.replacements if each.whole.input.table.slices_are_files]
        changed = {each.whole: each for each in files if has_company(each)}
        for found in recognition.recognise(load, self.source.of(changed), self.target, leaving):
            each, gained = changed[found.ranges[0]], found.held.total() - found.explained
            is_telling = gained >= recognition.TELLING_ROWS or any(
                2 * gained > written[record.id].total() for record in found.repeats
            )
            position = self.replacements.index(each)
            may_repeat = load.plan.design.merge_key or load.plan.accepts(Kind.DUPLICATE_ROWS)
            if found.repeats and is_telling and not may_repeat:
                del self.replacements[position]
                self._hold_repeating(found, gained, may_leave_out=False)
            else:
                merged = [record for record in found.continues if record not in each.records]
                self.replacements[position] = replace(each, records=[*each.records, *merged])

    def _hold_restatements(self) -> None:
        """Hold each new slice that has the times and symbols of a vanished one, whose rows would stay too."""
        load, gone, table = self.load, self.gone, self.load.request.inputs[0].table
        if not gone or load.plan.accepts(Kind.DUPLICATE_ROWS):
            return
        times, _ = likeness_columns(table, load.plan.columns)
        is_dated = any(load.plan.design.type_of(name).family == "instant" for name in times)
        if not is_dated or (load.request.is_syncing and load.decision().choice == "mirror"):
            return
        by = times + [c.name for c in load.plan.columns if c.type == SYMBOL and c.content == "data"]
        scopes = load.state.rows_of(gone).keys()
        near = [whole for whole in self.appended if not scopes.isdisjoint(self.source.keys_of(whole))]
        for found in recognition.recognise(load, self.source.of(near), self.target, gone, by):
            if found.continues and 2 * found.explained > found.rows:
                finding, old = (
                    self._finding(found, found.explained),
                    listed([r.name for r in found.continues]),
                )
                problem = f"in {found.ranges[0].slice.name}, with the times of {old}, and other values"
                ways_out = ("if it takes the place of that, give it the same name", finding.ways_out[-2])
                self._hold(found, replace(finding, problem=problem, ways_out=ways_out))
                self.appended = [whole for whole in self.appended if whole not in found.ranges]

    def _hold_repeating(self, found: Recognised, rows: int, *, may_leave_out: bool) -> None:
        finding = self._finding(found, rows)
        if not may_leave_out:
            problem = f"{finding.problem}, and cannot be left out"
            finding = not_rejectable(replace(finding, problem=problem))
        self._hold(found, finding)

    def _hold(self, found: Recognised, finding: Finding) -> None:
        self.findings.append(replace(finding, decision="undecided"))
        self.held.update(whole.slice.name for whole in found.ranges)

    def _finding(self, found: Recognised, rows: int) -> Finding:
        others = [record.name for record in found.repeats or found.continues]
        return duplicate_rows(self.load.plan, found.ranges, rows, others)

    @property
    def gone(self) -> list[SliceRecord]:
        """Return the vanished slices that live on in no other."""
        replaced = {record.id for each in [*self.replacements, *self.unchanged] for record in each.records}
        return [record for record in self.vanished if record.id not in replaced]

    def place(self, found: Recognised, *, is_copy: bool = False) -> None:
        """Decide on ranges of which the table has rows."""
        plan = self.load.plan
        decision, held = plan.decision(None, Kind.DUPLICATE_ROWS), found.held.total()
        if plan.is_split_by_file and decision != "accepted" and found.is_telling:
            self._hold_repeating(found, held, may_leave_out=False)  # under a new name they belong elsewhere
            return
        is_known = not is_copy and (found.continues or found.takes_over is not None)
        is_present = is_copy or bool(found.repeats)
        if is_known and (found.continues or decision != "accepted"):
            records = found.continues or found.takes_over or ()
            self.replacements += [Replacement(whole, records, found) for whole in found.ranges]
            return
        if decision == "accepted" or not (is_copy or found.is_telling) or plan.design.merge_key:
            self.appended += found.ranges
            self.repeats += found.held
            return
        may_leave_out = held == found.rows or not is_present
        if decision != "rejected" or not may_leave_out:
            self._hold_repeating(found, held, may_leave_out=may_leave_out)
            return
        if is_present:
            self.copies += found.ranges
        else:
            self.replacements += [Replacement(whole, (), found) for whole in found.ranges]
        self.findings.append(self._finding(found, held))

    def make_copies_of(self, mistaken: Sequence[Replacement]) -> None:
        """Decide again on ranges that seemed to have moved, and turned out to be copies."""
        self.replacements = [each for each in self.replacements if each not in mistaken]
        for found in recognitions(mistaken):
            self.place(found, is_copy=True)

    def hold(self, shrunk: Iterable[SliceRecord]) -> None:
        """Take the vanished and the shrunk slices out of the pass, and those whose rows look like theirs."""
        losing = mixed_with(self.load.state, [*self.gone, *shrunk], by_origin=bool(self.origins.column))
        ids = {record.id for record in losing}
        waiting = [each for each in self.replacements if ids.intersection(r.id for r in each.records)]
        self.held.update(each.whole.slice.name for each in waiting)
        self.replacements, self.vanished = [each for each in self.replacements if each not in waiting], []

    def origins_of(self, replacement: Replacement) -> list[str]:
        """Return every origin that the range's rows have had, or will be written with."""
        found, records = replacement.recognised, replacement.records
        earlier = [origin for record in records for origin in record.origins]
        if found and not records and self.origins.column:
            earlier += found.origins
        return list(dict.fromkeys([*earlier, self.origins.of_range(replacement.whole)]))

    def details_of(self, replacement: Replacement) -> SliceDetails:
        """Return what is known of a range before it is compared."""
        origins = self.origins_of(replacement) if self.load.origins.column else ()
        digest, records = self.digest(replacement.whole), replacement.records
        return SliceDetails(
            tuple(origins), digest=digest, rank=records[0].rank if digest and records else None
        )
