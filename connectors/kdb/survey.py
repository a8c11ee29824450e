"""The columns of a table, gathered by name over all its parts."""

from collections.abc import Collection, Sequence

from msgspec import Struct, field

from ddbmigrate.connectors.kdb import qtypes as q
from ddbmigrate.connectors.kdb.qtypes import Shape
from ddbmigrate.connectors.kdb.schema import source_column
from ddbmigrate.connectors.kdb.stores import Contents
from ddbmigrate.connectors.kdb.symbols import Domain, Domains, Vocabulary
from ddbmigrate.connectors.source import SourceColumn

_BEST_ATTRIBUTE_FIRST = "pgus"


def listed_briefly(names: Sequence[str]) -> str:
    names = list(dict.fromkeys(names))
    return ", ".join(names) if len(names) <= 3 else f"{len(names)} partitions, {names[0]} to {names[-1]}"


class _Seen(Struct):
    shapes: dict[Shape, list[str]] = {}  # with the partitions that have each
    shape_when_empty: Shape | None = None
    present_in: set[str] = set()
    attributes: dict[str, set[str]] = {}  # with the partitions that have each
    domains: set[Domain] = set()
    has_gaps: bool = False
    own_symbols: Vocabulary = field(default_factory=Vocabulary)
    link: str = ""


class Survey:
    """Keeps what it needs of each part, and not the part: there may be thousands."""

    def __init__(self) -> None:
        self._seen: dict[str, _Seen] = {}
        self._filled: dict[str, str] = {}  # the path of each part with rows, and its partition
        self._orders: dict[
            tuple[str, ...], str | None
        ] = {}  # the newest last, each with a stored table that has it
        self._keys: tuple[str, ...] = ()
        self._domains: dict[tuple[Domains, str], Domain] = {}
        self._partitions: set[str] = set()
        self._compressed: dict[str, set[str]] = {}  # the partitions that use each algorithm
        self._notes: list[str] = []

    def add(self, partition: str, contents: Contents) -> None:
        """Whatever can fail comes first, so that a damaged partition leaves no trace."""
        shapes = {
            (path, name): column.shape()
            for path, part in contents.parts.items()
            for name, column in part.columns.items()
        }
        for path, part in contents.parts.items():
            for name, column in part.columns.items():
                if part.rows and column.domain and contents.domains:
                    place = (contents.domains, column.domain)
                    if place not in self._domains:
                        self._domains[place] = contents.domains.get(column.domain, f"{path}/{name}")
        self._notes += contents.notes
        self._partitions.add(partition)
        for path, part in contents.parts.items():
            order = tuple(part.columns)
            self._orders.pop(order, None)
            self._orders[order] = None if isinstance(contents.locator, dict) else path
            self._keys = part.keys
            if part.rows:
                self._filled[path] = partition
            for name, column in part.columns.items():
                seen, shape = self._seen.get(name) or self._seen.setdefault(name, _Seen()), shapes[path, name]
                seen.attributes.setdefault(column.attribute, set()).add(partition)
                seen.link = column.link or seen.link
                self._compressed.setdefault(column.compression, set()).add(partition)
                if not part.rows:
                    seen.shape_when_empty = shape or seen.shape_when_empty
                    continue
                seen.present_in.add(path)
                seen.has_gaps |= column.has_gaps
                if shape:
                    seen.shapes.setdefault(shape, []).append(partition)
                if column.domain and contents.domains:
                    seen.domains.add(self._domains[contents.domains, column.domain])
                if column.own_symbols:
                    seen.own_symbols += column.own_symbols

    def names(self) -> list[str]:
        """Return the names in the newest part's order, as in q. Columns that it lacks come last."""
        stored = [order for order, path in self._orders.items() if path]
        orders = [*reversed(stored), *reversed(self._orders)]  # that of today's rows counts least
        return list(dict.fromkeys(name for order in orders for name in order))

    def column(self, name: str, encoding: str | None, as_mixed: Collection[str]) -> SourceColumn:
        seen = self._seen[name]
        shapes = set(seen.shapes)
        if not shapes and seen.shape_when_empty and (seen.shape_when_empty.nested or not seen.present_in):
            shapes.add(seen.shape_when_empty)
        if seen.present_in and sum(map(len, seen.shapes.values())) < len(seen.present_in):
            # Some part holds only empty general lists, which no atom can stand for.
            shapes |= set() if all(shape.nested for shape in shapes) else {q.STRING}
        if name in as_mixed:
            shapes.add(q.MIXED)
        enumerated = (domain.vocabulary for domain in seen.domains)
        gaps = len(seen.present_in) < len(self._filled) or seen.has_gaps or encoding is not None
        return source_column(name, shapes, gaps, sum(enumerated, seen.own_symbols))

    def marks(self, domains: Domains) -> dict[str, str]:
        return {name: domain.mark() for (owner, name), domain in self._domains.items() if owner is domains}

    def facts(self) -> dict[str, str]:
        def share(partitions: set[str]) -> str:
            total = len(self._partitions)
            return f" in {len(partitions):,} of {total:,} partitions" if len(partitions) < total else ""

        attributes = [
            f"{attribute}#{name}{share(partitions)}"
            for name in self.names()
            for attribute, partitions in self._seen[name].attributes.items()
            if attribute
        ]
        algorithms = [name + share(partitions) for name, partitions in self._compressed.items() if name]
        return {"attributes": ", ".join(attributes) or "none", "compression": ", ".join(algorithms) or "none"}

    def indexed(self) -> list[str]:
        names = self.names()
        marked = (n for best in _BEST_ATTRIBUTE_FIRST for n in names if best in self._seen[n].attributes)
        return list(dict.fromkeys([*self._keys, *marked]))

    def notes(self) -> list[str]:
        notes, names = list(self._notes), self.names()
        for name in names:
            seen = self._seen[name]
            if len(seen.present_in) < len(self._filled):
                lacking = [
                    partition for path, partition in self._filled.items() if path not in seen.present_in
                ]
                notes.append(f"column {name} is missing from {listed_briefly(lacking)}, and is NULL there")
            if len(seen.shapes) > 1:
                kinds = "; ".join(
                    f"{shape.name} in {listed_briefly(where)}" for shape, where in seen.shapes.items()
                )
                notes.append(f"column {name} is read as {q.unify(seen.shapes).name}: it is {kinds}")
            if seen.link:
                notes.append(f"column {name} is a link, and is read as row numbers of {seen.link}")
        if any(list(order) != sorted(order, key=names.index) for order, path in self._orders.items() if path):
            notes.append("the order of columns differs between partitions; they are matched by name")
        return notes
