import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from ddbmigrate.connectors.access import ServerAddress
from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.mappings.kinds import Kind
from ddbmigrate.planfile.addresses import is_plan_file
from ddbmigrate.planfile.document import Document
from ddbmigrate.planfile.merging import settings_for
from ddbmigrate.planfile.reading import read_plan
from ddbmigrate.planfile.writing import write_plan
from ddbmigrate.settings import ColumnSettings, Fill, LevelSettings, PlanSettings, TableSettings
from tools.plan_schema import json_schema

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture
def read(tmp_path):
    def from_text(text):
        (tmp_path / "plan.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_plan(tmp_path / "plan.yaml")

    return from_text


def test_values_are_what_their_key_expects(read, tmp_path):
    plan = read(
        """\ufeffsource: [data/*.csv, /abs]
target: ./out
options: {header: no, skip: 007, na: null, sep: }
tables:
  2024:
    engine: tsdb
    select: [on, no, null, 09:30]
    accept: Empty_Text
    partition: [{kind: range, column: null, bounds: [1, "2", 007, 2024.01.02, 1.5]}]
    where: null
    columns:
      on: &shared {name: null, drop: no}
      no: {<<: *shared, name: off, value: no}
      null:
      a: {value: 1.10}
      b: {value: 1.10, type: STRING}
      c: {value: 0.12345678901234567890123}
      d: {value: TRUE}
  empty:
""".replace("\n", "\r\n")
    )
    assert plan == PlanSettings(
        (f"{tmp_path}/data/*.csv", "/abs"),
        f"{tmp_path}/./out",
        options={"header": "no", "skip": "007", "na": "null", "sep": ""},
        tables={
            "2024": TableSettings(
                engine="TSDB",
                select=("on", "no", "null", "09:30"),
                accept=(Kind.EMPTY_TEXT,),
                partition=(LevelSettings("RANGE", "null", bounds=(1, "2", "007", "2024.01.02", "1.5")),),
                columns={
                    "on": ColumnSettings(name="null", drop=False),
                    "no": ColumnSettings(name="off", drop=False, value="no"),
                    "null": ColumnSettings(),
                    "a": ColumnSettings(value=1.1),
                    "b": ColumnSettings(value="1.10", type="STRING"),
                    "c": ColumnSettings(value="0.12345678901234567890123"),
                    "d": ColumnSettings(value=True),
                },
            ),
            "empty": TableSettings(),
        },
    )
    document = Document(path := tmp_path / "plan.yaml")
    assert document.place_of_key(("tables", "2024", "columns", "no")) == f"{path}:13"
    assert document.place_of_key(("tables", "other", "columns")) == str(path)


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 200}]\n" for n in range(9))


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("", 1, "not a plan"),
        ("target: x", 1, "needs source"),
        ("source: []", 1, "needs source"),
        ("source: x\nfuture: 1\nversion: 2", 3, "version 1"),
        ("source: x\ntabels: {}", 2, "Did you mean 'tables'"),
        ("source: x\n\nsource: y", 3, "twice, first on line 1"),
        ("source: x\ntables: [a]", 2, "keys with values"),
        ("source: x\ndefaults:\n  engine: TSBD", 3, "Did you mean 'TSDB'"),
        ("source: x\ndefaults:\n  accept: [malformed]", 3, "no kind to accept"),
        ("source: x\ndefaults:\n  accept: [range]\n  reject: [range]", 4, "both"),
        ("source: x\ndefaults:\n  max_rejects: -1", 3, "whole number"),
        ("source: x\ndefaults:\n  source_row: maybe", 3, "true or false"),
        ("source: x\ndefaults:\n  partition:\n  - {kind: HASH}", 4, "needs column"),
        ("source: x\ndefaults:\n  partition:\n  - {kind: HASH, column: a, buckets: 0}", 4, "1 or more"),
        ("source: x\ndefaults:\n  columns:\n    a: {type: DUOBLE}", 4, "Did you mean DOUBLE"),
        ("source: x\ndefaults:\n  columns:\n    a: {expression: f(a, b)}", 4, "quotes"),
        ("source: x\n\ttarget: y", 2, "not valid YAML"),
        ("source: x\n---\nsource: y", 2, "second document"),
        ("source: !!python/object/apply:os.getcwd []", 1, "no !tags"),
        ("source: &a [*a]", 1, "alias"),
        ("source: x\ntarget: ${DDBMIGRATE_TEST_UNSET}", 2, "DDBMIGRATE_TEST_UNSET is not set"),
        ("# 计划\nsource: x\ntarget: \x01", 3, "control character"),
        (b"source: x\ntarget: \xff", 2, "not UTF-8"),
        pytest.param("source: " + "[" * 100_000, 1, "nest", id="bottomless"),
        pytest.param("source: " + "[" * 21 + "]" * 21, 1, "nested more than 20", id="deep"),
        pytest.param(BOMB, 4, "counting aliases", id="bomb"),
        ("source: 'mysql://u:hunter2@h/db", 1, "not valid YAML"),
        ("source: x\noptions: {password:hunter2}", 2, "with a space"),
        ("{source:mysql://u:hunter2@h/db}", 1, "space after the colon"),
        ("source: x\noptions:\n  password: *hunter2", 3, "quotes"),
        ("source: x\noptions:\n  password: [hunter2]", 3, "single value"),
    ],
)
def test_mistakes(read, text, line, message):
    with pytest.raises(UsageError, match=message) as raised:
        read(text)
    assert raised.value.where.endswith(f"plan.yaml:{line}")
    assert "hunter2" not in str(raised.value)


@given(st.text(st.characters(min_codepoint=1, codec="utf-8")))
def test_any_secret_survives(read, monkeypatch, secret):
    secret += "%41@:/?#${X}"
    monkeypatch.setenv("PW", secret)
    plan = read("source: mysql://${PW}:${PW}@host/db\noptions:\n  key: ${PW}$${PW}")
    address = ServerAddress.parse(plan.source, 3306, ())
    assert (address.user, address.password, address.host) == (secret, secret, "host")
    assert plan.options == {"key": secret + "${PW}"}


def test_a_secret_in_an_odbc_string(read, monkeypatch):
    monkeypatch.setenv("PW", "a;}b")
    assert read("source: odbc:PWD=${PW};X={${PW}}").source == "odbc:PWD={a;}}b};X={a;}}b}"


def test_settings_add_up(read):
    plan = read(
        """source: x
defaults:
  engine: OLAP
  accept: [range, length]
  columns: {px: {type: FLOAT, integer: date}, gone: {drop: true}}
tables:
  trade: {reject: [range], columns: {px: {name: price, format: yyyyMMdd}, typo: {drop: true}}}
  t*: {engine: TSDB, accept: [precision], columns: {venue: {value: X}}}
  "*e": {engine: PKEY}
  a[1]:
"""
    )
    assert settings_for(plan, "trade", ["px"]) == TableSettings(
        engine="PKEY",
        accept=(Kind.LENGTH, Kind.PRECISION),
        reject=(Kind.RANGE,),
        columns={
            "px": ColumnSettings(name="price", type="FLOAT", format="yyyyMMdd"),
            "venue": ColumnSettings(value="X"),
            "typo": ColumnSettings(drop=True),
        },
    )
    assert settings_for(plan, "a[1]") == plan.defaults
    assert settings_for(plan, "other") is None
    assert settings_for(PlanSettings("x"), "other") == TableSettings()


TRICKY = [
    "on",
    "null",
    "007",
    "1",
    "1.5",
    "1e+22",
    ".inf",
    "<<",
    "a: b",
    "# c",
    "x\ny",
    "\x85",
    "k" * 2000,
    "columns",
]
TEXT = st.sampled_from(TRICKY) | st.text(max_size=8)
CONSTANTS = st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False) | TEXT
NAMES = st.lists(TEXT, max_size=2).map(tuple)
COLUMNS = st.builds(
    ColumnSettings,
    name=st.none() | TEXT,
    drop=st.none() | st.booleans(),
    value=st.none() | CONSTANTS,
    fill=st.none() | st.builds(Fill, method=st.just("value"), value=CONSTANTS, by=NAMES),
    accept=st.sampled_from([None, (), (Kind.EMPTY_TEXT, Kind.RANGE)]),
)
LEVELS = st.builds(
    LevelSettings, column=TEXT, lists=st.lists(st.tuples(st.integers(-9, 9), TEXT), max_size=2).map(tuple)
)
TABLES = st.builds(
    TableSettings,
    where=st.none() | TEXT,
    select=st.none() | NAMES,
    columns=st.none() | st.dictionaries(TEXT, COLUMNS, max_size=3),
    partition=st.none() | st.lists(LEVELS, max_size=2).map(tuple),
)
PLANS = st.builds(
    PlanSettings,
    source=st.sampled_from(["/a b/#c", ("/a", "kdb://h:1")]),
    version=st.sampled_from([None, 1]),
    options=st.none() | st.dictionaries(st.sampled_from(["on", "source"]), st.sampled_from(TRICKY)),
    defaults=st.none() | TABLES,
    tables=st.none() | st.dictionaries(TEXT, TABLES, max_size=3),
)


@given(PLANS, st.text())
def test_what_is_written_is_read_back(read, plan, comment):
    comments = {("tables", name, "columns"): comment for name in plan.tables or ()} | {("source",): comment}
    assert repr(read(write_plan(plan, comments, comment))) == repr(plan)


def test_layout_of_a_written_plan():
    table = TableSettings(
        columns={"on": ColumnSettings(type="INT")}, partition=(LevelSettings("VALUE", "d"),)
    )
    comments = {
        ("tables", "t", "columns", "on", "type"): "fits",
        ("tables", "t", "partition", "0"): "a\nb: c",
    }
    assert write_plan(PlanSettings("/x", version=1, tables={"t": table}), comments, "Plan").splitlines() == [
        "# Plan",
        "version: 1",
        "source: /x",
        "tables:",
        "  t:",
        "    columns:",
        '      "on": {type: INT}  # fits',
        "    partition:",
        "      # a",
        "      # b: c",
        "      - {kind: VALUE, column: d}",
    ]


def test_which_files_are_plans():
    assert [is_plan_file(name) for name in ("a.yaml", Path("a.YML"), "a.csv")] == [True, True, False]


def test_docs_are_true(read, monkeypatch):
    """After a change to the settings, run python -m tools.plan_schema > docs/plan.schema.json."""
    monkeypatch.setenv("DDB_PASSWORD", "x")
    schema = json.loads((DOCS / "plan.schema.json").read_text())
    assert schema == json_schema()
    page = (DOCS / "plan.md").read_text()
    examples = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    assert examples
    for example in examples:
        jsonschema.validate(yaml.safe_load(example), schema)
        read(example)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"source": "x", "tables": {"t": {"engin": "TSDB"}}}, schema)
    keys = [key for definition in schema["$defs"].values() for key in definition.get("properties", ())]
    assert [key for key in keys if f"`{key}`" not in page] == []
