"""The details of an XLSX sheet. The package's links, which XLSB shares, are followed here too."""

import math
import posixpath
import re
import zipfile
from collections.abc import Iterator
from xml.etree import ElementTree

from ddbmigrate.connectors.files.columns import column_number
from ddbmigrate.connectors.files.formats.sheet_details import Detail, no_result, padding_styles, row_blocks

WORKBOOK = "xl/workbook.xml"
_DIMENSION = re.compile(rb'<(?:\w+:)?dimension ref="[A-Z0-9]*?:?([A-Z]+)([0-9]+)"')
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)([0-9]+)"[^>]*(?<!/)>')
_PLACE = re.compile(rb'\br="([A-Z]+)([0-9]+)"')
_FORMULA = re.compile(rb"f(?<=[<:]f)[ >]")  # a search is far quicker for a letter that comes first
_NO_RESULT = re.compile(
    rb"<(?:\w+:)?c\b([^<>]*)>\s*<(?:\w+:)?f\b[^<>]*(?:/>|>[^<]*</(?:\w+:)?f>)\s*"
    rb"(<(?:\w+:)?v(?: ?/>|></(?:\w+:)?v>))?\s*</"
)


def details(archive: zipfile.ZipFile, sheet: str, where: str, needs_results: bool) -> Iterator[Detail]:
    styles = padding_styles(_number_formats(archive))
    numbers = b"|".join(b"%d" % number for number in styles)
    styled = re.compile(rb'<(?:\w+:)?c( (?:[^<>]* )?s="(%b)"[^<>]*)(?<!/)>' % numbers)
    for block in row_blocks(archive, linked_path(archive, WORKBOOK, _sheet_links(archive)[sheet])):
        if needs_results and _FORMULA.search(block):
            _check_results(block, where)
        for attributes, style in styled.findall(block) if styles else ():
            if place := _PLACE.search(attributes):
                yield Detail(int(place[2]) - 1, column_number(place[1].decode()) - 1, styles[int(style)])


def spans_over(archive: zipfile.ZipFile, path: str, cells: int) -> bool:
    with archive.open(path) as sheet:
        declared = math.prod(_extent(_DIMENSION.findall(sheet.read(4096))))
    if 1 < declared <= cells:
        return False
    columns, rows = zip(
        *(_extent(_FILLED_CELL.findall(block)) for block in row_blocks(archive, path)), strict=True
    )
    return max(columns) * max(rows) > cells


def linked_path(archive: zipfile.ZipFile, workbook: str, link: str) -> str:
    entries = _elements(archive, f"xl/_rels/{posixpath.basename(workbook)}.rels", "*")
    target = {entry.get("Id"): entry.get("Target", "") for entry in entries}[link]
    path = posixpath.normpath(posixpath.join("/" if target.startswith("xl/") else "/xl", target))[1:]
    return {name.lower().replace("\\", "/"): name for name in archive.namelist()}[path.lower()]


def _extent(places: list[tuple[bytes, bytes]]) -> tuple[int, int]:
    """Return the farthest column and row."""
    columns = (column_number(letters.decode()) for letters in {letters for letters, _ in places})
    return max(columns, default=0), max((int(row) for _, row in places), default=0)


def _check_results(block: bytes, where: str) -> None:
    for attributes, empty_result in _NO_RESULT.findall(block):
        if not (empty_result and b't="str"' in attributes):
            place = _PLACE.search(attributes)
            raise no_result(f"{where}, cell {b''.join(place.groups()).decode()}" if place else where)


def _elements(archive: zipfile.ZipFile, name: str, path: str) -> list[ElementTree.Element]:
    return ElementTree.fromstring(archive.read(name)).findall(path)


def _number_formats(archive: zipfile.ZipFile) -> list[str]:
    """Return each cell style's number format, which is empty for one that is built in."""
    if "xl/styles.xml" not in archive.namelist():
        return []
    styles = ElementTree.fromstring(archive.read("xl/styles.xml"))
    codes = {e.get("numFmtId"): e.get("formatCode", "") for e in styles.iterfind("{*}numFmts/{*}numFmt")}
    return [codes.get(style.get("numFmtId"), "") for style in styles.iterfind("{*}cellXfs/{*}xf")]


def _sheet_links(archive: zipfile.ZipFile) -> dict[str | None, str]:
    return {
        entry.get("name"): value
        for entry in _elements(archive, WORKBOOK, "{*}sheets/{*}sheet")
        for key, value in entry.items()
        if key.endswith("}id")
    }
