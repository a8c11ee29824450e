"""A database has one engine and one scheme, so tables share one where they can, or get their own."""

from collections.abc import Iterator
from functools import cache, cached_property
from itertools import count

from msgspec import Struct

from ddbmigrate.connectors.target import Target
from ddbmigrate.mappings.design import Engine, Level, Scheme
from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.mappings.partitions import parse_value
from ddbmigrate.mappings.refusals import can_partition
from ddbmigrate.mappings.types import DATE
from ddbmigrate.pipeline.executor import Executor
from ddbmigrate.planning.levels import Placed, can_be_value_level, covers_lowest, is_yearly, spread
from ddbmigrate.planning.shape import MAX_DIMENSION_BYTES, Shape
from ddbmigrate.planning.sort_keys import ADVISED_SORT_KEYS, leading_column

# For a database that so far holds only dimension tables: the scheme that later tables most likely want.
_SPARE_LEVELS = (Level("VALUE", DATE, (parse_value("2024-01-01", DATE),)),)
_TOLERATED_OVERSIZE = 3
_TOLERATED_SPLIT = 4  # how many times more small partitions than its own scheme would give it
_FEW_PARTITIONS = 100


class Placement(Struct, frozen=True):
    database: str
    scheme: Scheme
    columns: tuple[str, ...]

    @property
    def levels(self) -> list[Placed]:
        return list(map(Placed, self.columns, self.scheme.levels))


def scheme_text(scheme: Scheme) -> str:
    return f"{scheme.engine}, {' and '.join(map(level_text, scheme.levels))}"


def level_text(level: Level) -> str:
    if is_yearly(level):
        return "RANGE(YEAR)"
    return f"HASH({level.type}, {level.buckets})" if level.kind == "HASH" else f"{level.kind}({level.type})"


class Databases:
    """This places tables among the databases that the target has or that the plan has chosen so far."""

    def __init__(self, target: Target | None, executor: Executor) -> None:
        self._target, self._retrying = target, executor.retrying
        self._planned: dict[str, Scheme] = {}
        self._existing = cache(lambda database: self._retrying(target.scheme, database) if target else None)
        self._is_empty = cache(lambda database: bool(target and self._retrying(target.is_empty, database)))

    def has_engine(self, engine: Engine) -> bool:
        target = self._target
        return target is None or engine in self._retrying(lambda: target.engines)

    @cached_property
    def partition_bytes(self) -> int | None:
        """Return the size of the largest partition that the server's memory allows, if that is known."""
        target = self._target
        capacity = self._retrying(lambda: target.capacity) if target else None
        return capacity.partition_bytes if capacity else None

    def reserve(self, database: str, scheme: Scheme) -> None:
        self._planned.setdefault(database, scheme)

    def place(self, shape: Shape, engine: Engine, wanted: list[Placed]) -> Placement:
        own = Scheme(engine, tuple(placed.level for placed in wanted) or _SPARE_LEVELS)
        asked = shape.settings.database_suffix
        for database in _suffixes(engine, wanted) if asked is None else [asked]:
            scheme = self._existing(database) or self._planned.get(database)
            if scheme is None:
                self.reserve(database, own)
                return Placement(database, own, tuple(placed.column for placed in wanted))
            # A database that exists and is empty was probably made for this load.
            is_given = asked is not None or bool(self._existing(database) and self._is_empty(database))
            takes_engine = _engine_fits(shape, engine, wanted, scheme, is_given)
            columns = _fit(shape, wanted, scheme, is_given) if takes_engine else None
            if columns is not None:
                return Placement(database, scheme, columns)
        assert scheme is not None
        raise UsageError(
            f"it needs {scheme_text(own)}, and its database has {scheme_text(scheme)}",
            f"table {shape.name}",
            "A database has one engine and scheme. Change or remove `database_suffix` in the plan.",
        )


def _suffixes(engine: Engine, wanted: list[Placed]) -> Iterator[str]:
    words = [] if engine == "TSDB" and wanted else [engine.lower()]
    for placed in wanted:
        level = placed.level
        words.append(
            level.type.name.lower()
            if level.kind == "VALUE"
            else "year"
            if is_yearly(level)
            else f"{level.kind.lower()}{level.buckets or ''}"
        )
    suffix = "_".join(words)
    yield from ("", suffix)
    yield from (f"{suffix}_{number}" for number in count(2))


def _engine_fits(shape: Shape, engine: Engine, wanted: list[Placed], scheme: Scheme, is_given: bool) -> bool:
    settings = shape.settings
    if scheme.engine == engine:
        return True
    if settings.engine or settings.sort_columns or settings.keep_duplicates or engine == "PKEY":
        return False
    if scheme.engine == "TSDB":
        return bool(wanted) or shape.rows <= ADVISED_SORT_KEYS or bool(leading_column(shape, False))
    # A database of small tables alone is no reason to deny a large series its engine.
    is_spare = scheme.levels == _SPARE_LEVELS and not is_given
    is_major = shape.size > MAX_DIMENSION_BYTES or shape.is_growing
    return scheme.engine == "OLAP" and not shape.needs_arrays_or_blobs and not (is_spare and is_major)


def _fit(shape: Shape, wanted: list[Placed], scheme: Scheme, is_given: bool) -> tuple[str, ...] | None:
    """Return the table's column for each of the scheme's levels, or None if the scheme does not suit."""
    own_columns = tuple(placed.column for placed in wanted)
    if scheme.has_levels([placed.level for placed in wanted]):
        return own_columns
    if shape.settings.partition is not None:
        return None
    columns: list[str] = []
    for level in scheme.levels:
        offered = (*own_columns, *(shape.key or (shape.calendar, shape.entity)))
        column = next((c for c in offered if c and c not in columns and _suits(shape, c, level)), None)
        if column is None:
            return None
        columns.append(column)
    return (
        tuple(columns)
        if _is_sensible(shape, wanted, Placement("", scheme, tuple(columns)), is_given)
        else None
    )


def _suits(shape: Shape, column: str, level: Level) -> bool:
    if not can_partition(shape.types[column], level) or level.kind == "LIST" or not shape.is_complete(column):
        return False
    if level.kind == "VALUE" and level.type.family != "instant":
        return can_be_value_level(shape, column)
    return level.kind != "RANGE" or covers_lowest(shape, column, level)


def _is_sensible(shape: Shape, wanted: list[Placed], shared: Placement, is_given: bool) -> bool:
    """Tell whether a shared scheme gives the table partitions of a tolerable size.

    They must not be far too large. Unless the user gave the database, they must not be many and far too small
    either.
    """
    least, most = shape.partition_bytes(shared.scheme.engine)
    found = spread(shape, shared.levels)
    is_many = found.partitions > max(_FEW_PARTITIONS, _TOLERATED_SPLIT * spread(shape, wanted).partitions)
    return found.size <= _TOLERATED_OVERSIZE * most and (is_given or not is_many or found.size >= least / 10)
