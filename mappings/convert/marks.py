"""Keeps track of the rows of one array that do not survive, so that each is in one flaw."""

import numpy as np
import pyarrow as pa
from msgspec import Struct

from ddbmigrate.mappings.buffers import Mask, from_numpy, null_mask, raw_values
from ddbmigrate.mappings.convert.layouts import byte_parts, from_byte_parts
from ddbmigrate.mappings.flaws import Flaw
from ddbmigrate.mappings.kinds import Kind

KEEPING_A_VALUE = frozenset({Kind.PRECISION, Kind.LENGTH, Kind.MIXED, Kind.NULL_ARRAY})


class Converted(Struct, frozen=True):
    """A typed array that holds what `--accept` gives, and the rows that it does not hold intact."""

    array: pa.Array
    flaws: list[Flaw]


class Marks:
    """A row keeps its first flaw, so converters flag what becomes NULL before what is rounded or cut."""

    def __init__(self, values: pa.Array) -> None:
        self._values = values
        self._flagged: dict[tuple[Kind, str], Mask] = {}
        self._settled: Mask | None = None
        self._dropped: Mask | None = None

    def flag(self, kind: Kind, problem: str, rows: Mask) -> None:
        """Rows that are NULL or already flagged are passed over."""
        if not rows.any():
            return
        if self._settled is None:
            self._settled = null_mask(self._values)
        rows = rows & ~self._settled
        if not rows.any():
            return
        self._settled |= rows
        self._flagged[kind, problem] = rows | self._flagged.get((kind, problem), False)
        if kind not in KEEPING_A_VALUE:
            self.drop(rows)

    def drop(self, rows: Mask) -> None:
        self._dropped = rows if self._dropped is None else self._dropped | rows

    @property
    def nulls(self) -> Mask:
        """Return the rows that will be NULL."""
        nulls = null_mask(self._values)
        return nulls if self._dropped is None else nulls | self._dropped

    @property
    def flaws(self) -> list[Flaw]:
        return [Flaw(kind, problem, np.flatnonzero(rows)) for (kind, problem), rows in self._flagged.items()]

    def finish(self, array: pa.Array) -> Converted:
        """Give the right nulls to a converter's array, which has those of the input or none."""
        if self._dropped is None and array.null_count == self._values.null_count:
            return Converted(array, self.flaws)
        if array.type in (pa.string(), pa.binary()):
            return Converted(from_byte_parts(*byte_parts(array), array.type, self.nulls), self.flaws)
        dtype = "?" if pa.types.is_boolean(array.type) else f"V{array.type.byte_width}"
        return Converted(from_numpy(raw_values(array, dtype), array.type, self.nulls), self.flaws)
