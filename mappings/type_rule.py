"""One row of a type table."""

import re

from msgspec import Struct

from ddbmigrate.mappings.types import DdbType

_SIZE = re.compile(r"\(.*\)|\bunsigned\b|\bzerofill\b", re.DOTALL)
_KINDS = {
    "text": r"n?(var)?char2?|character( varying)?|bpchar|(tiny|medium|long|n)?text|n?clob|enum|set",
    "binary": r"(var)?binary|(tiny|medium|long)?blob",
    "integer": r"(tiny|small|medium|big)?int(eger|[248])?",
    "decimal": r"decimal|numeric|number",
}


class TypeRule(Struct, frozen=True):
    """Where a source type goes.

    `wider` lists, narrowest first, the types to take where the data does not fit `target`. It also marks
    a column as at risk: such a column is scanned before its table is created.
    """

    source: str
    target: DdbType
    wider: tuple[DdbType, ...] = ()
    note: str = ""
    shown_target: str = ""  # for `ddbmigrate types`, where the target depends on the declaration
    is_character: bool = False  # a byte that stands for a character, and so is that character as text
    infinity: int | None = None  # a number that stands for infinity, as its negative does for the other
    always_fits: bool = False  # the reader has made NULL, or a flaw, of every value that `target` lacks


def is_only_resized(old: str, new: str) -> bool:
    """Tell whether two of a source's types give their values one meaning, and differ at most in what fits."""

    def kind(spelling: str) -> str:
        name = " ".join(_SIZE.sub(" ", spelling).lower().split())
        return next((kind for kind, pattern in _KINDS.items() if re.fullmatch(pattern, name)), name)

    return kind(old) == kind(new)
