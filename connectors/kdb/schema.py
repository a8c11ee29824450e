"""From what is stored in a column to what the pipeline is told about it."""

from collections.abc import Callable, Collection

import pyarrow as pa

from ddbmigrate.connectors.kdb import qtypes as q
from ddbmigrate.connectors.kdb.qtypes import Shape
from ddbmigrate.connectors.kdb.symbols import Vocabulary
from ddbmigrate.connectors.source import SourceColumn, SourceTable
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.tables.kdb import RULES
from ddbmigrate.mappings.types import INT, LONG
from ddbmigrate.mappings.units import counted

_RULES = {rule.source: rule for rule in RULES}


def mixed_columns(option: str | None) -> frozenset[str]:
    return frozenset(name.strip() for name in option.split(",")) if option else frozenset()


def _symbol_column(name: str, vocabulary: Vocabulary | None) -> SourceColumn:
    rule, most = _RULES[q.SYMBOLS.name], vocabulary.most if vocabulary else None
    if vocabulary and vocabulary.is_text:
        arrow_type, rule = pa.dictionary(pa.int32(), pa.string()), replace(rule, wider=())
    else:
        arrow_type = pa.dictionary(pa.int32(), pa.binary())
    return SourceColumn(name, arrow_type, rule, max_distinct=most)


def source_column(
    name: str, shapes: Collection[Shape], gaps: bool, vocabulary: Vocabulary | None = None
) -> SourceColumn:
    """`gaps` says that rows can be null whatever their type. `vocabulary` is of its symbols, if known."""
    shape = q.unify(shapes) if shapes else q.STRING
    if shape == q.SYMBOLS:
        return _symbol_column(name, vocabulary)
    rule = _RULES[shape.name]
    if shape in (q.STRING, q.MIXED, q.BYTES):
        return SourceColumn(name, pa.binary(), rule, nullable=gaps or not all(s.nested for s in shapes))
    if len(shapes) > 1 and any(wider.element == INT for wider in rule.wider):
        # A count that fitted in a coarser unit may not fit in the finer one.
        rule = replace(rule, wider=(*rule.wider, LONG.array if shape.nested else LONG))
    arrow_type = q.FIXED_WIDTH[shape.code].arrow
    if shape.nested:
        return SourceColumn(name, pa.list_(arrow_type), rule, nullable=True)
    return SourceColumn(
        name, arrow_type, rule, nullable=gaps or shape.code not in (q.BOOLEAN, q.BYTE, q.CHAR)
    )


def with_key(table: SourceTable, keys: tuple[str, ...], count_repeats: Callable[[], int]) -> SourceTable:
    """Give a keyed table its key. q does not enforce one, so it counts only if no value repeats."""
    if not keys or any(pa.types.is_list(table.column(key).arrow_type) for key in keys):
        return table
    if repeats := count_repeats():
        note = f"its key ({', '.join(keys)}) repeats in {counted(repeats, 'row')}, so it is not kept"
        return replace(table, notes=(*table.notes, note))
    return replace(table, unique_key=keys)
