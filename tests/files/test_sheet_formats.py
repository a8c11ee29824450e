"""The same sheet gives the same table in each workbook format."""

import struct
import zipfile

import openpyxl
import pytest
import xlwt

from ddbmigrate.mappings.errors import SourceError
from tests.files.reading import read

# Each cell's value and number format. The table starts at B2 of the second sheet.
ROWS = [
    [("code", "General"), ("high", "General"), ("n", "General"), ("part", "General")],
    [(1, "000000"), (600519, "000000"), (7, "0"), (2.5, "000")],
    [(1, "000000"), (600520, "000000"), (7, "0.00"), (-1, "000")],
]
FORMATS = ["General", "000000", "0", "0.00", "000"]


def cells():
    return [(r, c, *cell) for r, row in enumerate(ROWS, 1) for c, cell in enumerate(row, 1)]


def zipped(path, parts):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return path


def xlsx(path):
    book = openpyxl.Workbook()
    sheet = book.create_sheet("s")
    for row, column, value, code in cells():
        sheet.cell(row + 1, column + 1, value).number_format = code
    book.save(path)


def xls(path):
    book = xlwt.Workbook()
    book.add_sheet("first")
    sheet = book.add_sheet("s")
    for row, column, value, code in cells():
        sheet.write(row, column, value, xlwt.easyxf(num_format_str=code))
    book.save(path)


def record(kind, body=b""):
    head = [kind] if kind < 128 else [kind % 128 + 128, kind // 128]
    return bytes([*head, len(body)]) + body


def wide(text):
    return struct.pack("<I", len(text)) + text.encode("utf-16-le")


def binary_sheet(content):
    rows = {row: record(0, struct.pack("<I13x", row)) for row, *_ in content}
    for row, column, value, code in content:
        head = struct.pack("<II", column, FORMATS.index(code))
        is_text = isinstance(value, str)
        rows[row] += record(6, head + wide(value)) if is_text else record(5, head + struct.pack("<d", value))
    corner = [max((cell[axis] for cell in content), default=0) for axis in (0, 1)]
    dimension = record(148, struct.pack("<4I", 0, corner[0], 0, corner[1]))
    return record(129) + dimension + record(145) + b"".join(rows.values()) + record(146) + record(130)


def links(*entries):
    kinds = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    listed = "".join(
        f'<Relationship Id="{i}" Type="{kinds}/{kind}" Target="{to}"/>' for i, kind, to in entries
    )
    space = "http://schemas.openxmlformats.org/package/2006/relationships"
    return f'<Relationships xmlns="{space}">{listed}</Relationships>'


def xlsb(path, content=None):
    formats = [record(44, struct.pack("<H", 164 + n) + wide(code)) for n, code in enumerate(FORMATS)]
    styles = [record(47, struct.pack("<HH12x", 0, 164 + n)) for n in range(len(FORMATS))]
    count = struct.pack("<I", len(FORMATS))
    named_style = [record(626, struct.pack("<I", 1)), record(47, struct.pack("<H14x", 0xFFFF)), record(627)]
    tables = [
        record(615, count),
        *formats,
        record(616),
        *named_style,
        record(617, count),
        *styles,
        record(618),
    ]
    names = {1: "first", 2: "s"}
    sheets = [record(156, struct.pack("<II", 0, n) + wide(f"r{n}") + wide(name)) for n, name in names.items()]
    parts = {
        "[Content_Types].xml": '<Types xmlns="http://schemas.openxmlformats.org/package/2006/content-types">'
        '<Default Extension="bin" ContentType="application/vnd.ms-excel.sheet.binary.macroEnabled.main"/>'
        "</Types>",
        "_rels/.rels": links(("r1", "officeDocument", "xl/workbook.bin")),
        "xl/_rels/workbook.bin.rels": links(
            *((f"r{n}", "worksheet", f"worksheets/sheet{n}.bin") for n in names),
            ("r3", "styles", "styles.bin"),
        ),
        "xl/workbook.bin": b"".join([record(131), record(143), *sheets, record(144), record(132)]),
        "xl/styles.bin": b"".join([record(278), *tables, record(279)]),
        "xl/worksheets/sheet1.bin": binary_sheet([]),
        "xl/worksheets/sheet2.bin": binary_sheet(content or cells()),
    }
    return zipped(path, parts)


def open_document(path, table, styles=""):
    spaces = {"office": "office", "table": "table", "text": "text", "style": "style", "number": "datastyle"}
    declared = " ".join(
        f'xmlns:{k}="urn:oasis:names:tc:opendocument:xmlns:{v}:1.0"' for k, v in spaces.items()
    )
    content = f"""<office:document-content {declared}>
        <office:automatic-styles>{styles}</office:automatic-styles>
        <office:body><office:spreadsheet><table:table table:name="first"><table:table-row><table:table-cell/>
        </table:table-row></table:table><table:table table:name="s">{table}</table:table>
        </office:spreadsheet></office:body></office:document-content>"""
    parts = {
        "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
        "META-INF/manifest.xml": "<manifest/>",
    }
    return zipped(path, parts | {"content.xml": content.replace("\n        ", "")})


def ods_cell(value, attributes=""):
    if isinstance(value, str):
        return f'<table:table-cell office:value-type="string"><text:p>{value}</text:p></table:table-cell>'
    return f'<table:table-cell office:value-type="float" office:value="{value}" {attributes}/>'


def ods_row(*row, repeated=1):
    return f'<table:table-row table:number-rows-repeated="{repeated}">{"".join(row)}</table:table-row>'


def ods_style(code):
    whole, _, fraction = code.partition(".")
    return (
        f'<number:number-style style:name="N{code}"><number:number number:decimal-places="{len(fraction)}" '
        f'number:min-integer-digits="{len(whole)}"/></number:number-style>'
        f'<style:style style:name="c{code}" style:family="table-cell" style:data-style-name="N{code}"/>'
    )


def ods(path):
    gap = "<table:table-cell/>"
    rows = [ods_row(gap, *(ods_cell(v, f'table:style-name="c{code}"') for v, code in row)) for row in ROWS]
    open_document(path, ods_row(gap) + "".join(rows), "".join(map(ods_style, FORMATS[1:])))


@pytest.mark.parametrize("save", [xlsx, xls, xlsb, ods])
def test_codes_keep_the_zeros_that_the_sheet_shows(tmp_path, save):
    save(path := tmp_path / f"book.{save.__name__}")
    values = read(path, sheet="s").values
    assert values["code"] == ["000001", "000001"]
    assert (values["n"], values["part"]) == ([7, 7], [2.5, -1])
    assert values["high"] == ["600519", "600520"]


def test_an_ods_cell_takes_its_columns_style_and_may_be_repeated(tmp_path):
    columns = '<table:table-column/><table:table-column table:default-cell-style-name="c000"/>'
    pair = ods_cell(7, 'table:number-columns-repeated="2"')
    rows = ods_row(ods_cell("n"), ods_cell("code")) + ods_row(pair, repeated=2) + ods_row(ods_cell(8) * 2)
    path = open_document(tmp_path / "t.ods", columns + rows, ods_style("000"))
    assert read(path).values == {"n": [7, 7, 8], "code": ["007", "007", "008"]}


def test_an_ods_formula_without_a_result_stops_the_run(tmp_path):
    formula = '<table:table-cell table:formula="of:=1">{}</table:table-cell>'
    rows = [ods_row(ods_cell("a"), ods_cell("b")), ods_row(ods_cell(1), formula.format("<text:p/>"))]
    assert read(open_document(tmp_path / "empty.ods", "".join(rows))).values == {"a": [1], "b": [None]}
    path = open_document(tmp_path / "t.ods", "".join([*rows, ods_row(ods_cell(2), formula.format(""))]))
    with pytest.raises(SourceError, match="sheet s, cell B3: a formula has no stored result"):
        read(path)
    assert read(path, formulas="null").values == {"a": [1, 2], "b": [None, None]}


def test_an_ods_duration_is_spelt_as_in_the_other_formats(tmp_path):
    spans = ("PT25H00M01S", "-PT01H30M00.5S", "PT09H30M00S")
    rows = (ods_row(f'<table:table-cell office:value-type="time" office:time-value="{s}"/>') for s in spans)
    path = open_document(tmp_path / "t.ods", ods_row(ods_cell("took")) + "".join(rows))
    assert read(path).values == {"took": ["25:00:01", "-01:30:00.5", "09:30:00"]}


def test_a_stray_cell_in_the_far_corner_of_an_xlsb_sheet_is_refused(tmp_path):
    path = xlsb(tmp_path / "t.xlsb", [(0, 0, "a", "General"), (1_048_575, 16_383, 1, "General")])
    with pytest.raises(SourceError, match="100,000,000 cells"):
        read(path)


def test_damage_that_the_library_does_not_expect_is_told(tmp_path):
    with zipfile.ZipFile(xlsb(tmp_path / "whole.xlsb")) as whole:
        parts = {name: whole.read(name) for name in whole.namelist()}
    parts["xl/styles.bin"] = record(615, b"1")
    with pytest.raises(SourceError, match="damaged"):
        read(zipped(tmp_path / "t.xlsb", parts))
