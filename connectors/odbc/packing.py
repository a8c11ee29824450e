"""A driver spends far more on each value than on its bytes, so numbers and times travel several to a value.

The server prints them side by side, each followed by a comma. A NULL leaves its place empty.
One short text can come last, since its own commas then do no harm. If it is NULL, it has no comma.
"""

from collections.abc import Callable, Sequence
from itertools import islice

import numpy as np
import pyarrow as pa

from ddbmigrate.connectors.odbc.process import Misread
from ddbmigrate.connectors.sql import row_kernels as kernels
from ddbmigrate.connectors.sql.cells import from_bytes
from ddbmigrate.connectors.sql.relation import Column, Relation
from ddbmigrate.connectors.sql.values import Parsed, exact, from_hex
from ddbmigrate.mappings.buffers import Numbers, null_mask, offsets_of, pooled
from ddbmigrate.mappings.compiled import run
from ddbmigrate.mappings.records import replace

_MOST_PACKED = 16  # in one value
_LONGEST_TEXT = 1024  # that is packed, in bytes
_INTEGER_BYTES = 20  # as printed


class Packing:
    """This says how some columns of a relation are fetched, and turns what was fetched into their values."""

    def __init__(
        self, relation: Relation, names: Sequence[str], pack: Callable[[Sequence[Column]], str] | None
    ) -> None:
        self.wanted = relation.pick(names)
        printed = [column for column in self.wanted if pack and column.can_be_packed]
        texts = filter(_is_short_text, self.wanted)
        groups = (
            [*printed[start : start + _MOST_PACKED], *islice(texts, 1)]
            for start in range(0, len(printed), _MOST_PACKED)
        )
        self._groups = {f"\0{number}": group for number, group in enumerate(groups)}  # no column's names
        packs = [_column_of(name, pack(group), group) for name, group in self._groups.items() if pack]
        self.relation = replace(relation, columns=(*relation.columns, *packs))
        packed = {column.described.name for group in self._groups.values() for column in group}
        self.names = [*self._groups, *(name for name in names if name not in packed)]

    def parse(self, fetched: pa.RecordBatch, columns: Sequence[Column]) -> list[Parsed]:
        """Return the values of the wanted columns, given a batch of these columns of `relation`."""
        parsed: dict[str, Parsed] = {}
        for values, column in zip(fetched.columns, columns, strict=True):
            if group := self._groups.get(name := column.described.name):
                parsed |= _unpacked(values, group)
            elif name in self.names:
                parsed[name] = _parsed(from_hex(values) if column.is_in_hex else values, column)
        return [parsed[column.described.name] for column in self.wanted]


def _is_short_text(column: Column) -> bool:
    is_text = column.described.arrow_type == pa.string() and column.fetched == pa.binary()
    return is_text and not column.can_be_packed and 0 < (column.width or 0) <= _LONGEST_TEXT


def _column_of(name: str, select: str, group: Sequence[Column]) -> Column:
    width = sum(max(column.width or 0, _INTEGER_BYTES) + 1 for column in group)
    return Column(replace(group[0].described, name=name), name, select, fetched=pa.binary(), width=width)


def _bytes_of(values: pa.Array) -> tuple[Numbers, Numbers]:
    """Return the values' offsets into their bytes, which have the room around them that cells need."""
    offsets = offsets_of(values)
    own = np.frombuffer(values.buffers()[2] or b"", np.uint8)[: offsets[-1]]
    data = pooled(1 + len(own) + kernels.SLACK, np.uint8)
    data[1 : 1 + len(own)] = own
    return np.add(offsets, 1, dtype=np.int64), data


def _parsed(values: pa.Array, column: Column) -> Parsed:
    if values.type not in (pa.string(), pa.binary()) or column.described.arrow_type == pa.binary():
        return exact(values, column.described)
    (offsets, data), nulls = _bytes_of(values), null_mask(values) if values.null_count else None
    cells = offsets[:-1] << 32 | np.diff(offsets)
    return from_bytes(data, cells if nulls is None else cells * ~nulls, nulls, column.described)


def _unpacked(values: pa.Array, group: Sequence[Column]) -> dict[str, Parsed]:
    (offsets, data), cells = _bytes_of(values), pooled((len(group), len(values)), np.int64)
    has_text = not group[-1].can_be_packed
    if not run(kernels.split_at_commas, data, offsets, len(values), len(group) - has_text, has_text, cells):
        raise Misread(f"the ODBC driver gave only a part of a value near {group[0].described.name}")
    return {
        column.described.name: from_bytes(data, own, nulls if nulls.any() else None, column.described)
        for column, own, nulls in zip(group, cells, cells == 0, strict=True)
    }
