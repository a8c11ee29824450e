"""The columns of a table, gathered by name over all its parts."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from ddbmigrate.connectors.kdb import qtypes as q
from ddbmigrate.connectors.kdb.parts import Part
from ddbmigrate.connectors.kdb.qtypes import Shape
from ddbmigrate.connectors.kdb.schema import source_column
from ddbmigrate.connectors.kdb.symbols import Domains, Vocabulary
from ddbmigrate.connectors.source import SourceColumn

_BEST_ATTRIBUTE_FIRST = "pgus"


def listed_briefly(names: Sequence[str]) -> str:
    return ", ".join(names) if len(names) <= 3 else f"{len(names)} partitions, {names[0]} to {names[-1]}"


@dataclass
class _Seen:
    shapes: dict[Shape, list[str]] = field(default_factory=dict)  # with the partitions that have each
    shape_when_empty: Shape | None = None
    present_in: set[str] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)
    domains: dict[str, str] = field(default_factory=dict)  # with a part that uses each
    own_symbols: Vocabulary = field(default_factory=Vocabulary)
    link: str = ""


class Survey:
    """Keeps what it needs of each part, and not the part: there may be thousands."""

    def __init__(self) -> None:
        self._seen: dict[str, _Seen] = {}
        self._filled: dict[str, str] = {}  # the path of each part with rows, and its partition
        self._orders: dict[tuple[str, ...], None] = {}  # the newest last
        self._keys: tuple[str, ...] = ()

    def add(self, partition: str, path: str, part: Part) -> None:
        order = tuple(part.columns)
        self._orders.pop(order, None)
        self._orders[order] = None
        self._keys = part.keys
        if part.rows:
            self._filled[path] = partition
        for name, column in part.columns.items():
            seen = self._seen.get(name) or self._seen.setdefault(name, _Seen())
            shape = column.shape()
            seen.attributes.add(column.attribute)
            seen.link = column.link or seen.link
            if not part.rows:
                seen.shape_when_empty = shape or seen.shape_when_empty
                continue
            seen.present_in.add(path)
            if shape:
                seen.shapes.setdefault(shape, []).append(partition)
            if column.domain:
                seen.domains[column.domain] = f"{path}/{name}"
            if column.own_symbols:
                seen.own_symbols += column.own_symbols

    def names(self) -> list[str]:
        """In the newest part's order, as in q; columns that it lacks come last."""
        return list(dict.fromkeys(name for order in reversed(self._orders) for name in order))

    def column(self, name: str, domains: Domains, as_mixed: Collection[str]) -> SourceColumn:
        seen = self._seen[name]
        shapes = set(seen.shapes)
        if not shapes and seen.shape_when_empty and (seen.shape_when_empty.nested or not seen.present_in):
            shapes.add(seen.shape_when_empty)
        if seen.present_in and sum(map(len, seen.shapes.values())) < len(seen.present_in):
            # Some part holds only empty general lists, which no atom can stand for.
            shapes |= set() if all(shape.nested for shape in shapes) else {q.STRING}
        if name in as_mixed:
            shapes.add(q.MIXED)
        enumerated = (domains.get(domain, where).vocabulary for domain, where in seen.domains.items())
        gaps = len(seen.present_in) < len(self._filled) or domains.encoding is not None
        return source_column(name, shapes, gaps, sum(enumerated, seen.own_symbols))

    def domain_files(self) -> dict[str, str]:
        """Their names, each with a column that uses it."""
        return {domain: where for seen in self._seen.values() for domain, where in seen.domains.items()}

    def indexed(self) -> list[str]:
        names = self.names()
        marked = (n for best in _BEST_ATTRIBUTE_FIRST for n in names if best in self._seen[n].attributes)
        return list(dict.fromkeys([*self._keys, *marked]))

    def notes(self) -> list[str]:
        notes, names = [], self.names()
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
        if any(list(order) != sorted(order, key=names.index) for order in self._orders):
            notes.append("the order of columns differs between partitions; they are matched by name")
        return notes
