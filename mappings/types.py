"""DolphinDB's column types, and the one Arrow type that stands for each inside the pipeline."""

import re
from typing import Literal, NamedTuple

import pyarrow as pa
from msgspec import Struct

from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.mappings.records import replace

MAX_SYMBOL_BYTES = 255
MAX_STRING_BYTES = 65_535
MAX_BLOB_BYTES = 67_108_863
MAX_SYMBOLS_PER_PARTITION = 2_097_151
DECIMAL_DIGITS = {"DECIMAL32": 9, "DECIMAL64": 18, "DECIMAL128": 38}

# "instant" is a point on the calendar; "clock" is a time of day; "id" is 16 opaque bytes.
Family = Literal["bool", "integer", "float", "decimal", "instant", "clock", "text", "blob", "id"]


class _Traits(NamedTuple):
    code: int
    family: Family
    width: int  # bytes as DolphinDB stores a value; 0 where it varies
    arrow: pa.DataType


_TRAITS = {
    "BOOL": _Traits(1, "bool", 1, pa.bool_()),
    "CHAR": _Traits(2, "integer", 1, pa.int8()),
    "SHORT": _Traits(3, "integer", 2, pa.int16()),
    "INT": _Traits(4, "integer", 4, pa.int32()),
    "LONG": _Traits(5, "integer", 8, pa.int64()),
    "DATE": _Traits(6, "instant", 4, pa.date32()),
    "MONTH": _Traits(7, "instant", 4, pa.date32()),  # the month's first day
    "TIME": _Traits(8, "clock", 4, pa.time32("ms")),
    "MINUTE": _Traits(9, "clock", 4, pa.time32("s")),
    "SECOND": _Traits(10, "clock", 4, pa.time32("s")),
    "DATETIME": _Traits(11, "instant", 4, pa.timestamp("s")),
    "TIMESTAMP": _Traits(12, "instant", 8, pa.timestamp("ms")),
    "NANOTIME": _Traits(13, "clock", 8, pa.time64("ns")),
    "NANOTIMESTAMP": _Traits(14, "instant", 8, pa.timestamp("ns")),
    "FLOAT": _Traits(15, "float", 4, pa.float32()),
    "DOUBLE": _Traits(16, "float", 8, pa.float64()),
    "SYMBOL": _Traits(17, "text", 4, pa.dictionary(pa.int32(), pa.string())),
    "STRING": _Traits(18, "text", 0, pa.string()),
    "UUID": _Traits(19, "id", 16, pa.binary(16)),  # ids hold their bytes in printed order
    "DATEHOUR": _Traits(28, "instant", 4, pa.timestamp("s")),
    "IPADDR": _Traits(30, "id", 16, pa.binary(16)),
    "INT128": _Traits(31, "id", 16, pa.binary(16)),
    "BLOB": _Traits(32, "blob", 0, pa.binary()),
    "DECIMAL32": _Traits(37, "decimal", 4, None),
    "DECIMAL64": _Traits(38, "decimal", 8, None),
    "DECIMAL128": _Traits(39, "decimal", 16, None),
}
TYPE_NAMES = {traits.code: name for name, traits in _TRAITS.items()}
_ARRAY_CODE_OFFSET = 64
_SPELLING = re.compile(r"\s*(\w+)\s*(?:\(\s*(\d{1,3})\s*\))?\s*(\[\s*\])?\s*")


class DdbType(Struct, frozen=True):
    """A column type, such as `LONG`, `DECIMAL64(4)` or `DOUBLE[]`.

    A *typed* array has exactly the type `arrow`, real nulls, and no value that DolphinDB would change:
    no null sentinel, no empty text, no NULL array row. A SYMBOL's nulls are in its indices.
    """

    name: str
    scale: int = 0
    is_array: bool = False

    @classmethod
    def parse(cls, text: str) -> "DdbType":
        match = _SPELLING.fullmatch(text)
        name = match[1].upper() if match else text
        if not match or name not in _TRAITS:
            import difflib

            guess = difflib.get_close_matches(name.upper(), _TRAITS, n=1)
            remedy = f"Did you mean {guess[0]}?" if guess else f"Use one of {', '.join(_TRAITS)}."
            raise UsageError(f"{text!r} is not a DolphinDB type", remedy=remedy)
        if name in DECIMAL_DIGITS and (match[2] is None or int(match[2]) > DECIMAL_DIGITS[name]):
            raise UsageError(f"{name} needs a scale from 0 to {DECIMAL_DIGITS[name]}, as in {name}(4)")
        if name not in DECIMAL_DIGITS and match[2] is not None:
            raise UsageError(f"{name} takes no size or scale", remedy=f"Write {name} alone.")
        parsed = cls(name, int(match[2] or 0), bool(match[3]))
        if parsed.is_array and not parsed.fits_in_array:
            raise UsageError(
                f"DolphinDB has no array of {name}", remedy="Use STRING, which holds it as JSON."
            )
        return parsed

    @classmethod
    def from_code(cls, code: int) -> "DdbType | None":
        """Return the type with this number in DolphinDB, if it is one of ours.

        The number does not give a scale.
        """
        is_array = code >= _ARRAY_CODE_OFFSET
        name = TYPE_NAMES.get(code - _ARRAY_CODE_OFFSET * is_array)
        if name is None or (is_array and not cls(name).fits_in_array):
            return None
        return cls(name, is_array=is_array)

    def __str__(self) -> str:
        scale = f"({self.scale})" if self.name in DECIMAL_DIGITS else ""
        return f"{self.name}{scale}{'[]' if self.is_array else ''}"

    @property
    def code(self) -> int:
        return _TRAITS[self.name].code + _ARRAY_CODE_OFFSET * self.is_array

    @property
    def family(self) -> Family:
        """Return the type's family, which for an array is that of its elements."""
        return _TRAITS[self.name].family

    @property
    def width(self) -> int:
        return _TRAITS[self.name].width

    @property
    def fits_in_array(self) -> bool:
        return self.family not in ("text", "blob", "id")

    @property
    def element(self) -> "DdbType":
        return replace(self, is_array=False)

    @property
    def array(self) -> "DdbType":
        return replace(self, is_array=True)

    @property
    def arrow(self) -> pa.DataType:
        if self.is_array:
            return pa.list_(self.element.arrow)
        if self.name in DECIMAL_DIGITS:
            return pa.decimal128(DECIMAL_DIGITS[self.name], self.scale)
        return _TRAITS[self.name].arrow


def decimal_for(precision: int, scale: int) -> DdbType | None:
    """Return the narrowest DECIMAL that holds these digits, if any does."""
    precision, scale = precision - min(scale, 0), max(scale, 0)
    fitting = (name for name, digits in DECIMAL_DIGITS.items() if max(precision, scale) <= digits)
    return next((DdbType(name, scale) for name in fitting), None)


BOOL = DdbType("BOOL")
CHAR = DdbType("CHAR")
SHORT = DdbType("SHORT")
INT = DdbType("INT")
LONG = DdbType("LONG")
DATE = DdbType("DATE")
MONTH = DdbType("MONTH")
TIME = DdbType("TIME")
MINUTE = DdbType("MINUTE")
SECOND = DdbType("SECOND")
DATETIME = DdbType("DATETIME")
DATEHOUR = DdbType("DATEHOUR")
TIMESTAMP = DdbType("TIMESTAMP")
NANOTIME = DdbType("NANOTIME")
NANOTIMESTAMP = DdbType("NANOTIMESTAMP")
FLOAT = DdbType("FLOAT")
DOUBLE = DdbType("DOUBLE")
SYMBOL = DdbType("SYMBOL")
STRING = DdbType("STRING")
BLOB = DdbType("BLOB")
UUID = DdbType("UUID")
IPADDR = DdbType("IPADDR")
INT128 = DdbType("INT128")
