import datetime as dt
import json
from decimal import Decimal

import bson
import pytest

from ddbmigrate.mappings.errors import SourceError
from tests.files.reading import read_all, write

ORDERS = [
    {"id": 1, "buyer": {"name": "Ann"}, "line": []},
    {"id": 2, "buyer": None, "line": [{"sku": "007", "qty": 1}]},
    {"id": 3, "buyer": {"name": "Bob"}, "line": [{"sku": "008", "qty": 2}, {"sku": "009", "qty": 2.5}]},
]
ORDERS_XML = """<?xml version="1.0"?><orders xmlns="urn:o">
<order id="1"><buyer><name>Ann</name></buyer></order>
<order id="2"><buyer/><line sku="007"><qty>1</qty></line></order>
<order id="3"><buyer name="Bob"/><line sku="008" qty="2"/><line><sku>009</sku><qty>2.5</qty></line></order>
</orders>"""
SAVED = {
    "array": ("o.json", json.dumps(ORDERS), {}),
    "indented": ("o.json", "\ufeff" + json.dumps(ORDERS, indent=2).replace("\n", "\r\n"), {}),
    "lines": ("o.jsonl", "\n\n".join(map(json.dumps, ORDERS)), {}),
    "lines named json": ("o.json", "\r\n".join(map(json.dumps, ORDERS)), {}),
    "indented one after another": ("o.json", "".join(json.dumps(order, indent=1) for order in ORDERS), {}),
    "under a root": (
        "o.json",
        json.dumps({"m": [[1], {}], "r": {"data": ORDERS}, "n": 3}),
        {"root": "r.data"},
    ),
    "bson": ("o.bson", b"".join(map(bson.encode, ORDERS)), {}),
    "xml": ("o.xml", ORDERS_XML, {}),
    "xml under a root": (
        "o.xml",
        ORDERS_XML.replace("\n<order ", "<note/><order "),
        {"root": "orders/order"},
    ),
}


@pytest.mark.parametrize("way", SAVED)
@pytest.mark.parametrize("blocks", ["one", "small_blocks"])
def test_an_order_with_its_lines_makes_two_linked_tables(tmp_path, request, way, blocks):
    if blocks != "one":
        request.getfixturevalue(blocks)
    name, content, options = SAVED[way]
    tables = {
        name: table.values for name, table in read_all(write(tmp_path / name, content), **options).items()
    }
    assert tables == {
        "o": {"_row_id": [0, 1, 2], "id": [1, 2, 3], "buyer.name": ["Ann", None, "Bob"]},
        "o_line": {"_parent_row_id": [1, 2, 2], "sku": ["007", "008", "009"], "qty": [1.0, 2.0, 2.5]},
    }


def test_json_values_stay_exact(load):
    content = """[{"id": 1234567890123456789, "code": "12", "d": 0.12345678901234567891, "day": "2024-01-02",
      "v": [1, 2.5], "tags": ["a"], "mixed": 1}, {"id": "", "v": [], "mixed": "x", "n": NaN}]"""
    values = load(content, "t.json").values
    assert str(values.pop("n")) == "[None, nan]"
    assert values == {
        "id": [1234567890123456789, None],
        "code": ["12", None],
        "d": [Decimal("0.12345678901234567891"), None],
        "day": [dt.date(2024, 1, 2), None],
        "v": [[1.0, 2.5], []],
        "tags": ['["a"]', None],
        "mixed": ["1", "x"],
    }


def test_json_integers_beyond_64_bits(load):
    assert load(f'[{{"n": {2**64 + 1}}}, {{"n": -1}}]', "t.json").values == {
        "n": [Decimal(2**64 + 1), Decimal(-1)]
    }


def test_a_wrapper_around_the_rows_is_pointed_out(tmp_path):
    tables = read_all(write(tmp_path / "t.json", '{"n": 2, "r": {"data": [{"a": 1}, {"a": 2}]}}'))
    assert tables["t_r_data"].values["a"] == [1, 2]
    assert "--option root=r/data" in tables["t"].notes


def test_rows_that_are_arrays_and_a_range_of_rows(load):
    assert load('[[1, "a"], [2, "b"], [3, "c"]]', "t.json", rows="1:2").values == {"f0": [2], "f1": ["b"]}


def test_a_bad_line_of_json_is_a_flaw(load):
    result = load(b'{"a": 1}\n{"a": \n{"a": 1, "a": 2}\n{"a": "\xff"}\n{"a": 5}\n', "t.jsonl")
    assert result.values == {"a": [1, None, None, None, 5]}
    assert [(row, line) for _, _, row, line, _ in result.flaws] == [(1, 2), (2, 3), (3, 4)]


def test_xml_in_its_declared_charset(load):
    content = '<?xml version="1.0" encoding="GBK"?><r><x 名="甲&amp;乙"><![CDATA[<1>]]></x></r>'
    assert load(content.encode("gbk"), "t.xml").values == {"名": ["甲&乙"], "value": ["<1>"]}


def test_bson_types(load):
    document = {
        "_id": bson.ObjectId("1" * 24),
        "at": bson.DatetimeMS(1500),
        "d": bson.Decimal128("1." + "1" * 30),
    }
    assert load(bson.encode(document), "t.bson").values == {
        "_id": ["1" * 24],
        "at": [dt.datetime(1970, 1, 1, 0, 0, 1, 500_000, dt.UTC)],
        "d": [Decimal("1." + "1" * 30)],
    }


REFUSED = {
    "cut off": ("t.json", '[{"a": 1},\n{"a": 2}', {}, "line 2.*end of the file"),
    "comma": ("t.json", '[{"a": 1},\n{"a": 2,}]', {}, "line 2.*not valid JSON"),
    "charset": ("t.json", '[\n{"a": "é"}]'.encode("latin-1"), {}, "line 2.*encoding="),
    "surrogate": ("t.json", '[{"a": "\\ud800"}]', {}, "surrogate"),
    "root": ("t.json", '{"data": []}', {"root": "rows"}, "nothing at the root"),
    "deep arrays": ("t.json", "[" * 100_000, {}, "over 100 deep"),
    "deep objects": ("t.json", '{"a":' * 200 + "1" + "}" * 200, {}, "over 100 deep"),
    "keys": ("t.json", json.dumps([{f"k{n}": 1} for n in range(5001)]), {}, "5,000 different keys"),
    "deep xml": ("t.xml", "<a>" * 100_000, {}, "over 100 deep"),
    "entity": ("t.xml", '<!DOCTYPE r [<!ENTITY a "aa">]><r><x>&a;</x></r>', {}, "entity 'a'"),
    "outside entity": ("t.xml", '<!DOCTYPE r SYSTEM "r.dtd"><r><x>&a;</x></r>', {}, "entity 'a'"),
    "cut-off xml": ("t.xml", "<r>\n<x>1</x>", {}, "line 2.*well-formed"),
    "unclear rows": ("t.xml", "<r><meta/><x>1</x></r>", {}, "<meta> and <x>.*root="),
    "xml root": ("t.xml", "<r><x>1</x></r>", {"root": "y"}, "no element 'y'"),
    "cut-off bson": ("t.bson", bson.encode({"a": 1})[:-2], {}, "cut off"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_refusals(load, case):
    name, content, options, message = REFUSED[case]
    with pytest.raises(SourceError, match=f"(?s){name}.*{message}"):
        load(content, name, **options)


@pytest.mark.parametrize("rows", [2, 40_000], ids=["small", "large"])
@pytest.mark.parametrize("name", ["t.jsonl", "t.bson"])
@pytest.mark.parametrize("options", [{}, {"decimal": ","}], ids=["inferred", "decimal comma"])
def test_the_point_of_a_typed_number_never_separates_thousands(load, rows, name, options):
    records = [{"x": 1.125, "y": 2.125, "note": "n" * 40}] * rows + [{"x": 3.125, "y": "1,5", "note": "n"}]
    encode = bson.encode if name == "t.bson" else lambda record: json.dumps(record).encode() + b"\n"
    found = load(b"".join(map(encode, records)), name, **options).values
    assert set(found["x"]) == {1.125, 3.125}
    assert set(found["y"]) == {"2.125", "1,5"}


def test_lines_with_a_key_twice_do_not_rename_its_column(load):
    found = load('{"a": 1, "a": 2}\n' * 70_000 + '{"a": 3}\n' * 200_000, "t.jsonl")
    assert found.data.column_names == ["a"]
    assert len(found.flaws) == 70_000
