"""The headers of column files, from kdb+ 2.x to 4.x, and the row counts that follow from them."""

from typing import NamedTuple

from ddbmigrate.connectors.kdb import qtypes as q
from ddbmigrate.connectors.kdb.faults import damaged, unsupported
from ddbmigrate.connectors.kdb.signatures import PAGED, SERIALIZED, VECTOR_2, VECTOR_3
from ddbmigrate.connectors.kdb.storage import PAGE, File
from ddbmigrate.connectors.kdb.symbols import file_name

_ENUMERATION = q.ENUMERATIONS[0]
_WITH_INDEX = ("u", "p", "g")
_VECTOR_HEADER = 16


class Header(NamedTuple):
    code: int
    attribute: str
    rows: int
    offset: int  # of the first row
    stored: int  # the simple type that has the layout of a row
    domain: str = ""

    @property
    def size(self) -> int:
        return self.rows * int(q.WIDTHS[self.stored])


def _integer(data: bytes) -> int:
    return int.from_bytes(data, "little")


def _check_holds(file: File, length: int) -> None:
    if file.size < length:
        raise damaged(f"the file is cut short: its {file.size} bytes do not hold a header", file.path)


def _head(file: File, length: int) -> bytes:
    _check_holds(file, length)
    return file.head(length)


def _header(
    file: File, code: int, attribute: int, count: int, offset: int, stored: int, domain: str = ""
) -> Header:
    if stored not in q.FIXED_WIDTH or attribute >= len(q.ATTRIBUTES):
        raise unsupported(f"a column of q type {code} with attribute {attribute}", file.path)
    room, remainder = divmod(file.size - offset, q.FIXED_WIDTH[stored].dtype.itemsize)
    # Appending leaves the count behind, so the length decides, unless an index follows the rows.
    has_index = q.ATTRIBUTES[attribute] in _WITH_INDEX
    if count > room:
        raise damaged(f"the file is cut short: it counts {count} rows and holds {room}", file.path)
    if remainder and not has_index:
        raise damaged("the file is cut short in the middle of a row", file.path)
    return Header(code, q.ATTRIBUTES[attribute], count if has_index else room, offset, stored, domain)


def _paged(file: File) -> Header:
    page = _head(file, PAGE)
    code, domain = page[-14], ""
    if code in q.ENUMERATIONS:
        domain = file_name(page[16:-16].partition(b"\0")[0], file.path)
    stored = q.LONG if domain or code == q.ANYMAP else code
    return _header(file, code, page[-13], _integer(page[-8:]), PAGE, stored, domain)


def _old_enumeration(file: File) -> Header:
    name = file.head(256)[1:].partition(b"\0")[0]
    after_name = (len(name) + 9) // 8 * 8
    head = _head(file, after_name + _VECTOR_HEADER)
    count, domain = _integer(head[-8:]), file_name(name, file.path)
    header = _header(file, _ENUMERATION, head[-13], count, len(head), q.INT, domain)
    # Where a long name puts the other fields is inferred, so nothing about them may be in doubt.
    if after_name > 8 and (count != header.rows or (not count and file.size > len(head))):
        raise unsupported(f"this enumeration over {domain!r} from before kdb+ 3.6", file.path)
    return header


def read_header(file: File) -> Header | None:
    """Return the file's header, or None for a serialized file, which has none to go by."""
    head = file.head(_VECTOR_HEADER)
    signature = head[:2]
    if signature == SERIALIZED:
        return None
    if signature == PAGED:
        return _paged(file)
    _check_holds(file, _VECTOR_HEADER)
    if signature == VECTOR_3:
        code = head[2]
        is_nested = code in (q.ANYMAP, q.NESTED_ENUMERATION) or code - q.ANYMAP in q.FIXED_WIDTH
        return _header(file, code, head[3], _integer(head[8:]), len(head), q.LONG if is_nested else code)
    if signature == VECTOR_2:
        return _header(file, head[8], head[10], _integer(head[12:]), len(head), head[8])
    if head[0] == 0xFE and head[1] > 0x20:
        return _old_enumeration(file)
    raise unsupported(f"a column file that starts with the bytes {head[:4].hex(' ')}", file.path)
