"""Tables from files without types: scanned once, typed by all their values, and served from the spill."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from typing import Any

import pyarrow as pa

from ddbmigrate.connectors.arrow_columns import plain_type
from ddbmigrate.connectors.files.advice import Choice, Unclear, unclear, with_advice_tried
from ddbmigrate.connectors.files.columns import drift_notes, picked, table_names_of
from ddbmigrate.connectors.files.contents import Contents, column_for
from ddbmigrate.connectors.files.formats.catalogue import Format
from ddbmigrate.connectors.files.inference.decide import Decision, decide_all
from ddbmigrate.connectors.files.inference.profile import Profile, Profiler
from ddbmigrate.connectors.files.notation import notation_of
from ddbmigrate.connectors.files.outlines import merged, outline_of
from ddbmigrate.connectors.files.pieces import PARENT_ROW_ID, ROW_ID, Context, KeyPath, Part
from ddbmigrate.connectors.files.scanning import Chunk, Run, Scanned
from ddbmigrate.connectors.files.scratch import Spill
from ddbmigrate.connectors.files.sharing import scan_anywhere
from ddbmigrate.connectors.source import Batch, Expected, Outline, SourceColumn
from ddbmigrate.connectors.threads import in_threads
from ddbmigrate.mappings.errors import MigrateError, SourceError
from ddbmigrate.mappings.records import replace

_BYTES_PER_VALUE = 8
_MOST_TRIED_BYTES = 256 << 20
_MOST_TRIED_FILES = 3


def infer_tables(
    parts: Sequence[Part], kind: Format, context: Context, spill: Spill
) -> dict[KeyPath, Contents]:
    """Return the table and its children, or raise with advice that has been tried."""
    try:
        return _infer_tables(parts, kind, context, spill)
    except Unclear as error:
        raise _with_safe_advice(error, parts, kind, context) from None


def _with_safe_advice(error: Unclear, parts: Sequence[Part], kind: Format, context: Context) -> SourceError:
    """Try each choice, and keep it from changing the rows of the other sheets and files."""

    def read(some: Sequence[Part], more: Mapping[str, object]) -> tuple[list[int], bool]:
        given = {name: str(value) for name, value in more.items()}
        own = Context(context.options.updated(given, parts[0].file.name), context.expected)
        with closing(Spill()) as scratch:
            table = _infer_tables(some, kind, own, scratch)[()]
            names = [table.columns[0].name]
            return table.rows, not any(b.flaws for n in range(len(some)) for b in table.read(n, names, 0, 0))

    def is_changed(other: Part) -> bool:
        try:
            before = read([other], {})
        except SourceError:
            return False  # it needs options too
        with suppress(MigrateError):
            return read([other], error.choices[0].options) != before
        return True

    tried = [part for part in parts if error.file in (None, part.file)]
    is_workbook = error.file and "sheet" in kind.options
    if is_workbook and len(kind.reader.sections(error.file, Context(context.options))) > 1:
        choices = [Choice({"sheet": tried[0].section, **more}, why) for more, why in error.choices]
        error = unclear(error.problem, f"{error.where} of sheet {tried[0].section}", choices, error.file)
    is_small = sum(part.file.size for part in tried) <= _MOST_TRIED_BYTES
    found = with_advice_tried(error, lambda more: read(tried, more)[1]) if is_small else error
    others = [
        p for p in parts[0].siblings if error.file not in (None, p.file) and p.file.size <= _MOST_TRIED_BYTES
    ]
    if changed := next(filter(is_changed, others[-_MOST_TRIED_FILES:]), None):
        caution = f"Options hold for every file, and would change the rows of {changed.file.name}. "
        return SourceError(
            found.problem, found.where, f"{caution}Mend this file, or load it alone:\n{found.remedy}"
        )
    return found


def _infer_tables(
    parts: Sequence[Part], kind: Format, context: Context, spill: Spill
) -> dict[KeyPath, Contents]:
    """Files are read again only where a late value overturns what was stored."""
    keep_text = frozenset(name for name, family in (context.expected or {}).items() if family == "decimal")
    while True:
        by_table = scan_anywhere(parts, kind, context, spill, keep_text)
        tables = {path: _Table(path, by_table, parts, kind, context) for path in by_table}
        overturned = {name.casefold() for table in tables.values() for name in table.overturned}
        if not overturned and context.child_paths.isdisjoint(context.column_paths):
            break
        keep_text |= overturned
        context.column_paths.clear()
    if len(tables) > 1 and sum(run.rows for run in by_table[()].runs) == 1 and "root" in kind.options:
        root = "/".join(list(tables)[1])
        context.note(
            f"this is one record that holds lists; --option root={root} reads one alone", parts[0].file
        )
    return {path: table.contents() for path, table in tables.items()}


def are_as_expected(columns: Sequence[SourceColumn], expected: Expected) -> bool:
    """Tell whether columns that were read without these expectations would be the same if read again."""
    if any(".$" in name for name in expected):  # MongoDB's wrappers
        return False
    unchanged = {
        "text": ("text", "blob"),
        "number": ("integer", "float", "decimal"),
        "decimal": ("integer", "decimal"),
        "date": ("instant", "clock"),
        "digits": ("text", "integer", "float", "decimal"),
        "days": ("instant", "clock"),
    }
    return all(
        family != "text"
        if pa.types.is_null(column.arrow_type)
        else column.rule.target.family in unchanged[family]
        for column in columns
        if (family := expected.get(column.name.casefold()))
    )


class _Table:
    def __init__(
        self,
        path: KeyPath,
        by_table: Mapping[KeyPath, Scanned],
        parts: Sequence[Part],
        kind: Format,
        context: Context,
    ) -> None:
        self._path, self._parts, self._context = path, parts, context
        self._runs: list[list[Run]] = [[] for _ in parts]
        for run in by_table[path].runs:
            self._runs[run.part].append(run)
        chunks = list(dict.fromkeys(run.chunk for runs in self._runs for run in runs))
        self._names = table_names_of(list(chunk.stored.positions) for chunk in chunks)
        profiles = self._merged_profiles(chunks, by_table[path].profiles)
        tables = {*by_table, *context.child_paths}
        has_children = any(len(other) > len(path) and other[: len(path)] == path for other in tables)
        has_children |= "_".join(path) in context.numbered
        links = [name for name in (ROW_ID, PARENT_ROW_ID) if kind.has_children and name in profiles]
        # An object that is sometimes null leaves a column of nothing beside those of its members.
        objects = {name.rpartition(".")[0] for name in profiles} if kind.has_children else set()
        names = [n for n, p in profiles.items() if n not in links and not (n in objects and p.fits is None)]
        if not path:
            if not names and not has_children:
                raise SourceError(
                    "there are no columns and no rows", parts[0].file.name, "Check the export that made it."
                )
            names = picked(names, context.options.columns, parts[0].file.name)
        self._profiles = {
            name: profiles[name] for name in (*links, *names) if has_children or name not in links[:1]
        }
        self._shared_chunk = functools.lru_cache(maxsize=8)(self._finished)
        texts = [name for name, profile in self._profiles.items() if profile.fits == {}]
        self.overturned = [name for name in texts if profiles[name].stored_as]
        if self.overturned:  # nothing is decided until their text is there
            return
        profiler = Profiler(context.options, expected=context.expected)
        self._profiles |= {name: profiler.explained(name, profiles[name], self._text(name)) for name in texts}
        notation = notation_of(profiles.values(), parts, kind, context)
        self._decisions = decide_all(
            self._profiles, context.options, notation, parts[0].file.name, context.expected
        )
        self.overturned = [name for name, d in self._decisions.items() if d.needs_text(profiles[name])]

    def __getstate__(self) -> dict[str, Any]:
        """A worker needs only what it takes to read the rows."""
        context = replace(self._context, workers=None, notes={})
        return vars(self) | {"_parts": (), "_context": context, "_shared_chunk": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _shared_chunk=functools.lru_cache(maxsize=8)(self._finished))

    def _merged_profiles(self, chunks: list[Chunk], by_spelling: Mapping[str, Profile]) -> dict[str, Profile]:
        profiles = dict.fromkeys(self._names.values(), Profile())
        missing_rows = dict.fromkeys(profiles, sum(chunk.rows for chunk in chunks))
        for name, profile in by_spelling.items():
            profiles[self._names[name]] = profiles[self._names[name]].merged(profile)
        for chunk in chunks:
            for name in chunk.stored.positions:
                missing_rows[self._names[name]] -= chunk.rows
        return {name: p.merged(Profile(has_null=missing_rows[name] > 0)) for name, p in profiles.items()}

    def contents(self) -> Contents:
        columns, notes = [], self._context.shown_notes()
        for name, decision in self._decisions.items():
            profile = self._profiles[name]
            # Only text with '' and no NULL must promise to stay so. Tomorrow's file may have an empty cell.
            is_never_null = profile.has_empty and not profile.has_null and decision.spelling is None
            field = pa.field(name, decision.arrow_type, not is_never_null)
            columns.append(column_for(field, decision.is_bounded(profile)))
            notes += [f"column {name} {note}" for note in decision.notes(profile)]
        has = functools.cache(lambda headers: frozenset(self._names[name] for h in headers for name in h))
        header = functools.lru_cache(maxsize=8)(lambda chunk: tuple(chunk.stored.positions))
        by_file = [
            (part.file.name, has(frozenset(header(run.chunk) for run in runs)))
            for part, runs in zip(self._parts, self._runs, strict=True)
            if runs
        ]
        rows = [sum(run.rows for run in runs) for runs in self._runs]
        width = sum(_width(decision, self._profiles[name]) for name, decision in self._decisions.items())
        notes += drift_notes(self._decisions, by_file)
        sizes = [count * width for count in rows]
        return Contents(
            columns,
            rows,
            sizes,
            notes,
            self._read,
            self._columns_of,
            read_joined=self._read_joined,
            outline=self._outline,
            parents={file: own for file, (own, _) in self._context.samples.items() if self._path},
            families={file: whole for file, (_, whole) in self._context.samples.items() if not self._path},
        )

    def _columns_of(self, part: int) -> list[str]:
        chunks = dict.fromkeys(run.chunk for run in self._runs[part])
        return list(dict.fromkeys(self._names[name] for chunk in chunks for name in chunk.stored.positions))

    def _fetched(self, chunk: Chunk, names: Sequence[str]) -> list[pa.Array]:
        spelt = {self._names[name]: name for name in chunk.stored.positions}
        present = [name for name in names if name in spelt]
        found = dict(zip(present, chunk.stored.fetch([spelt[name] for name in present]), strict=True))
        return [found[name] if name in found else pa.nulls(chunk.rows) for name in names]

    def _text(self, name: str) -> Iterator[pa.Array]:
        for chunk, start, stop in _cuts(run for runs in self._runs for run in runs):
            yield Decision(pa.string()).finish(
                self._fetched(chunk, [name])[0][start:stop], self._context.options
            )

    def _finished(self, chunk: Chunk, names: tuple[str, ...]) -> pa.RecordBatch:
        stored = zip(names, self._fetched(chunk, names), strict=True)
        arrays = [self._decisions[name].finish(values, self._context.options) for name, values in stored]
        return pa.record_batch(arrays, list(names))

    def _read(self, part: int, names: Sequence[str], start: int, step: int) -> Iterator[Batch]:
        def batch_of(placed: tuple[Run, int]) -> Batch:
            run, first = placed
            finish = self._shared_chunk if run.chunk.is_shared else self._finished
            data = finish(run.chunk, tuple(names)).slice(run.start, run.rows)
            return Batch(data, run.flaws).between(start - first, run.rows)

        runs = self._runs[part]
        firsts = itertools.accumulate((run.rows for run in runs), initial=0)
        left = [(run, first) for run, first in zip(runs, firsts, strict=False) if start < first + run.rows]
        is_parsed_again = self._context.has_known_types and len(left) > 1
        return in_threads(batch_of, left) if is_parsed_again else map(batch_of, left)

    def _read_joined(self, parts: Sequence[int], names: Sequence[str]) -> pa.RecordBatch | None:
        runs = [run for part in parts for run in self._runs[part]]
        if any(run.flaws for run in runs):
            return None
        batches = [self._shared_chunk(chunk, tuple(names))[start:stop] for chunk, start, stop in _cuts(runs)]
        return pa.concat_batches(batches) if batches else None

    def _outline(self, part: int, name: str) -> Outline | None:
        """Join the outlines of a part's chunks, if few lack one. Those are read."""
        decision, runs = self._decisions.get(name), [run for run in self._runs[part] if run.rows]
        if decision is None or not runs or any(run.flaws for run in runs):
            return None
        outlines = [run.chunk.outlines.get(name) for run in runs]
        unread = sum(run.rows for run, outline in zip(runs, outlines, strict=True) if outline)
        if 2 * unread <= sum(run.rows for run in runs):
            return None
        found = []
        for run, outline in zip(runs, outlines, strict=True):
            if outline is None:
                values = self._finished(run.chunk, (name,)).column(0).slice(run.start, run.rows)
                if (outline := outline_of(values)) is None:
                    return None
            found.append(outline._replace(values=outline.values.cast(plain_type(decision.arrow_type))))
        return merged(found)


def _cuts(runs: Iterable[Run]) -> Iterator[tuple[Chunk, int, int]]:
    """Yield the rows of runs as ranges of chunks, joining those that lie side by side."""
    cut = None
    for run in runs:
        if cut and (cut[0] is not run.chunk or cut[2] != run.start):
            yield cut
            cut = None
        cut = run.chunk, cut[1] if cut else run.start, run.start + run.rows
    if cut:
        yield cut


def _width(decision: Decision, profile: Profile) -> int:
    is_fixed = pa.types.is_primitive(decision.arrow_type) or pa.types.is_decimal(decision.arrow_type)
    return _BYTES_PER_VALUE if is_fixed else _BYTES_PER_VALUE + min(profile.longest, 256)
