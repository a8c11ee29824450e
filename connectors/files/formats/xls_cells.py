"""The details of an XLS sheet. A formula's lack of a result is not one: the format stores that as ""."""

import io
from collections.abc import Callable, Iterator

from ddbmigrate.connectors.access import import_extra
from ddbmigrate.connectors.files.formats.sheet_details import Detail, padding_styles

SIGNATURE = b"\xd0\xcf\x11\xe0"


def details(content: bytes, name: str, note: Callable[[str], None]) -> Iterator[Detail]:
    """xlrd is slow, so it reads a sheet only where some style pads with zeros."""
    xlrd = import_extra("xlrd", "excel")
    try:
        with xlrd.open_workbook(
            file_contents=content,
            logfile=io.StringIO(),
            formatting_info=True,
            on_demand=True,
            ragged_rows=True,
            ignore_workbook_corruption=True,
        ) as book:
            styles = padding_styles(book.format_map[xf.format_key].format_str or "" for xf in book.xf_list)
            if not styles:
                return
            sheet = book.sheet_by_name(name)
    except Exception:  # of every kind, on files whose values the other library reads
        note("the number formats cannot be read, so a code shown as 000001 comes as 1; save it as XLSX")
        return
    for row in range(sheet.nrows):
        for column in range(sheet.row_len(row)):
            if mend := styles.get(sheet.cell_xf_index(row, column)):
                yield Detail(row, column, mend)
