"""The server's values. Columns are numpy arrays of what DolphinDB stores, null sentinels included."""

import re
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np


class ServerError(Exception):
    """Becomes the one error line of a reply."""


# name: (wire code, category, storage). Text is held as bytes objects, IOTANY as (type name, value).
TYPES = {
    "VOID": (0, "void", "i1"),
    "BOOL": (1, "logical", "i1"),
    "CHAR": (2, "integral", "i1"),
    "SHORT": (3, "integral", "<i2"),
    "INT": (4, "integral", "<i4"),
    "LONG": (5, "integral", "<i8"),
    "DATE": (6, "temporal", "<i4"),
    "MONTH": (7, "temporal", "<i4"),
    "TIME": (8, "temporal", "<i4"),
    "MINUTE": (9, "temporal", "<i4"),
    "SECOND": (10, "temporal", "<i4"),
    "DATETIME": (11, "temporal", "<i4"),
    "TIMESTAMP": (12, "temporal", "<i8"),
    "NANOTIME": (13, "temporal", "<i8"),
    "NANOTIMESTAMP": (14, "temporal", "<i8"),
    "FLOAT": (15, "floating", "<f4"),
    "DOUBLE": (16, "floating", "<f8"),
    "SYMBOL": (17, "literal", "O"),
    "STRING": (18, "literal", "O"),
    "UUID": (19, "binary", "V16"),
    "DATEHOUR": (28, "temporal", "<i4"),
    "IPADDR": (30, "binary", "V16"),
    "INT128": (31, "binary", "V16"),
    "BLOB": (32, "literal", "O"),
    "DECIMAL32": (37, "decimal", "<i4"),
    "DECIMAL64": (38, "decimal", "<i8"),
    "DECIMAL128": (39, "decimal", "V16"),
    "IOTANY": (41, "mixed", "O"),
}
DIGITS = {"DECIMAL32": 9, "DECIMAL64": 18, "DECIMAL128": 38}
SCALAR, VECTOR, PAIR = 0, 1, 2


class Type(NamedTuple):
    name: str
    scale: int = 0
    array: bool = False

    @classmethod
    @cache
    def parse(cls, text):
        match = re.fullmatch(r"(\w+)(?:\((\d+)\))?(\[\])?", str(text))
        if not match or match[1] not in TYPES or (match[1] in DIGITS) != bool(match[2]):
            raise ServerError(f"Invalid data type {text}")
        parsed = cls(match[1], int(match[2] or 0), bool(match[3]))
        if parsed.scale > DIGITS.get(parsed.name, 0):
            raise ServerError(f"Scale out of bounds for {parsed.name}. RefId: S05010")
        if parsed.array and parsed.category in ("literal", "mixed", "void"):
            raise ServerError(f"An array vector cannot hold {parsed.name}. RefId:S02024")
        return parsed

    def __str__(self):
        return self.name + (f"({self.scale})" if self.name in DIGITS else "") + "[]" * self.array

    @property
    def code(self):
        return TYPES[self.name][0] + 64 * self.array

    @property
    def category(self):
        return TYPES[self.name][1]

    @property
    @cache  # noqa: B019 (there are few types)
    def dtype(self):
        return np.dtype(TYPES[self.name][2])

    @property
    def element(self):
        return self._replace(array=False)

    @property
    @cache  # noqa: B019 (there are few types)
    def null(self):
        if self.dtype.kind == "O":
            return b"" if self.category == "literal" else None
        if self.dtype.kind == "V":
            return np.void(bytes(15) + (b"\x80" if self.category == "decimal" else b"\0"))
        return (np.finfo if self.dtype.kind == "f" else np.iinfo)(self.dtype).min


def objects(items):
    return np.fromiter(items, object, len(items))


def offsets_of(counts):
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


@dataclass(eq=False, slots=True)  # never changed in place; freezing would double the cost of making one
class Vector:
    """A vector, pair or scalar. An array vector's rows are `data[offsets[i]:offsets[i + 1]]`."""

    type: Type
    data: np.ndarray
    offsets: np.ndarray | None = None
    form: int = VECTOR

    def __len__(self):
        return len(self.offsets) - 1 if self.type.array else len(self.data)

    @property
    def elements(self):
        return Vector(self.type.element, self.data)

    @property
    def nulls(self):
        return self.data == self.type.null

    @property
    def nbytes(self):
        if self.type.name in ("STRING", "BLOB"):
            return sum(map(len, self.data.tolist())) + len(self)
        return 4 * len(self) if self.type.name == "SYMBOL" else self.data.nbytes

    def take(self, rows):
        if not self.type.array:
            return Vector(self.type, self.data[rows])
        starts, counts = self.offsets[:-1][rows], np.diff(self.offsets)[rows]
        offsets = offsets_of(counts)
        positions = np.repeat(starts - offsets[:-1], counts) + np.arange(offsets[-1])
        return Vector(self.type, self.data[positions], offsets)

    def item(self, row):
        one = self.take([row])
        return Vector(one.type, one.data, one.offsets, SCALAR)

    def cells(self):
        """One hashable Python value for each row, sentinels included."""
        if self.type.array:
            return [row.tobytes() for row in np.split(self.data, self.offsets[1:])[:-1]]
        return self.data.tolist()


def vector(type_name, items):
    """A vector of stored values, where text may be str and None is NULL."""
    kind = Type.parse(type_name)
    items = [
        kind.null if item is None else item.encode() if isinstance(item, str) else item for item in items
    ]
    return Vector(kind, objects(items) if kind.dtype.kind == "O" else np.array(items, kind.dtype))


def scalar(type_name, item):
    one = vector(type_name, [item])
    return Vector(one.type, one.data, form=SCALAR)


def null_vector(kind, rows):
    data = np.empty(rows, kind.dtype)
    data.fill(kind.null)
    return Vector(kind, data, np.arange(rows + 1) if kind.array else None)


def join_vectors(vectors):
    kind = vectors[0].type
    offsets = offsets_of(np.concatenate([np.diff(each.offsets) for each in vectors])) if kind.array else None
    return Vector(kind, np.concatenate([each.data for each in vectors]), offsets)


@dataclass(eq=False, slots=True)
class Table:
    """Never changed in place, so whoever holds one holds a snapshot.

    `weights` says how many rows each row stands for, in a server that counts rows and keeps no values.
    """

    names: list[str]
    columns: list[Vector]
    weights: np.ndarray | None = None

    def __len__(self):
        return len(self.columns[0]) if self.columns else len(self.weights)

    @property
    def row_weights(self):
        return np.ones(len(self), np.int64) if self.weights is None else self.weights

    @property
    def count(self):
        return len(self) if self.weights is None else int(self.weights.sum())

    def has(self, name):
        return name.lower() in map(str.lower, self.names)

    def position(self, name):
        try:
            return list(map(str.lower, self.names)).index(name.lower())
        except ValueError:
            raise ServerError(f"Unrecognized column name [{name}]. RefId:S02005") from None

    def column(self, name):
        return self.columns[self.position(name)]

    def only(self, names):
        return Table(list(names), [self.column(name) for name in names], self.weights)

    def take(self, rows):
        weights = None if self.weights is None else self.weights[rows]
        return Table(self.names, [column.take(rows) for column in self.columns], weights)


def table_of(**columns):
    """A table from `name=(type name, values)`."""
    return Table(list(columns), [vector(*column) for column in columns.values()])


def join_tables(tables):
    tables = [table for table in tables if len(table)] or tables[:1]
    if len(tables) == 1:
        return tables[0]
    weighted = any(table.weights is not None for table in tables)
    columns = [join_vectors(parts) for parts in zip(*(table.columns for table in tables), strict=True)]
    weights = np.concatenate([table.row_weights for table in tables]) if weighted else None
    return Table(tables[0].names, columns, weights)


def factorize(data):
    """The distinct values of an array, and each row's position among them."""
    if data.dtype.kind in "OV":
        cells = data.tolist()
        positions = {cell: position for position, cell in enumerate(dict.fromkeys(cells))}
        return list(positions), np.fromiter(map(positions.__getitem__, cells), np.int64, len(cells))
    if len(data) and data.dtype.kind in "iu" and int(data.max()) - int(data.min()) < len(data):
        shifted = data.astype(np.int64) - data.min().astype(np.int64)
        present = np.bincount(shifted) > 0
        low = int(data.min())
        return [low + step for step in np.flatnonzero(present).tolist()], (np.cumsum(present) - 1)[shifted]
    distinct, codes = np.unique(data, return_inverse=True)
    return distinct.tolist(), codes


def group_codes(arrays):
    """A dense number for each row, equal where the rows agree in all the arrays."""
    codes = factorize(arrays[0])[1]
    for data in arrays[1:]:
        distinct, more = factorize(data)
        codes = factorize(codes * len(distinct) + more)[1]
    return codes


def group_rows(codes):
    """The rows of each dense code, in their order."""
    counts = np.bincount(codes)
    order = np.argsort(codes.astype(np.min_scalar_type(len(counts))), kind="stable")
    return np.split(order, np.cumsum(counts))[:-1]


def plain(value):
    """A script value as Python: str, int, float or None, or a list of them."""
    if isinstance(value, list):
        return [plain(item) for item in value]
    if not isinstance(value, Vector):
        return value
    if value.form == SCALAR and value.type.category == "literal":  # as below, for the commonest argument
        return value.data[0].decode(errors="replace")
    cells = [None if null else cell for cell, null in zip(value.cells(), value.nulls.tolist(), strict=True)]
    if value.type.category == "literal":
        cells = [(cell or b"").decode(errors="replace") for cell in cells]
    return cells[0] if value.form == SCALAR else cells


def listed(value):
    """As `plain`, for an argument that may be one value, several or left out."""
    value = plain(value)
    return value if isinstance(value, list) else [] if value is None else [value]


def items_of(value):
    """The elements of a tuple or vector, as script values."""
    return value if isinstance(value, list) else [value.item(row) for row in range(len(value))]
