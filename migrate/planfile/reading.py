"""A plan is read here. The settings model, not YAML's guesswork, says what type each value has."""

import re
from decimal import Decimal
from pathlib import Path
from typing import Any

from msgspec import inspect as model
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from ddbmigrate.connectors.access import unknown_name, without_secrets
from ddbmigrate.mappings.errors import UsageError, usage_errors_at
from ddbmigrate.mappings.kinds import ACCEPTING, REJECTABLE
from ddbmigrate.mappings.types import DdbType
from ddbmigrate.planfile.addresses import located, with_variables
from ddbmigrate.planfile.document import Document, is_bare
from ddbmigrate.settings import PLAN_VERSION, PlanSettings

_NULLS = ("", "~", "null")
_NAME_KEYS = ("name", "iotany", "database_suffix", "column")  # where null is a name like any other
_BOOLEANS = {"true": True, "false": False}
_SWITCHES = _BOOLEANS | {"yes": True, "no": False, "on": True, "off": False}
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_FLOAT = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+(e[-+]?[0-9]{1,3})?|e[-+][0-9]{1,3})")
_SPECIAL_FLOATS = {".inf": "inf", "-.inf": "-inf", ".nan": "nan"}


def read_plan(path: str | Path) -> PlanSettings:
    document = Document(path)
    if not isinstance(document.root, MappingNode):
        remedy = "Start it with source: and target:, or write one with ddbmigrate plan."
        raise UsageError("this is not a plan", f"{path}:1", remedy)
    # First, because a later version's keys would only show as unknown.
    _, version = document.entries(document.root).get("version", (None, None))
    if version and not _is_null(version) and version.value != str(PLAN_VERSION):
        problem = f"this ddbmigrate reads only plans of version {PLAN_VERSION}"
        raise document.mistake(version, problem, "Upgrade ddbmigrate, or correct the version.")
    return _Reader(document).read(document.root, model.type_info(PlanSettings), "a plan")


def _is_null(node: Node) -> bool:
    return is_bare(node) and node.value.lower() in _NULLS


def _alternatives(expected: model.Type) -> list[model.Type]:
    if isinstance(expected, model.Metadata):
        return _alternatives(expected.type)
    if isinstance(expected, model.UnionType):
        return [plain for member in expected.types for plain in _alternatives(member)]
    return [expected]


class _Reader:
    def __init__(self, document: Document) -> None:
        self._document = document

    def read(self, node: Node, expected: model.Type, key: str) -> Any:
        choices = [choice for choice in _alternatives(expected) if not isinstance(choice, model.NoneType)]
        first, last = choices[0], choices[-1]
        if isinstance(first, model.StructType):
            return self._settings(node, first, key)
        if isinstance(first, model.DictType):
            return self._named(node, first.value_type, key)
        if isinstance(last, model.VarTupleType) and (isinstance(node, SequenceNode) or first is last):
            items = node.value if isinstance(node, SequenceNode) else [node]
            return tuple(self.read(item, last.item_type, key) for item in items)
        if not isinstance(node, ScalarNode):
            remedy = "If the brackets or the colon are part of it, put it in quotes."
            raise self._document.mistake(node, f"{key} takes a single value here", remedy)
        with usage_errors_at(self._document.place_of(node)):
            if isinstance(first, model.StrType):
                return self._text(node.value, key)
            return _scalar(node.value, first, key) if first is last else _constant(node, choices)

    def _entries(self, node: Node, key: str) -> dict[str, tuple[Node, Node]]:
        if _is_null(node):
            return {}
        if not isinstance(node, MappingNode):
            remedy = "Put each on its own line as key: value, or in braces as {key: value}."
            raise self._document.mistake(node, f"{key} takes keys with values", remedy)
        return self._document.entries(node)

    def _named(self, node: Node, expected: model.Type, key: str) -> dict[str, Any]:
        named = {}
        for name, (name_node, value) in self._entries(node, key).items():
            if key == "options" and not re.fullmatch(r"[\w.-]+", name):
                raise self._document.mistake(
                    name_node, "this is no option's name", "Write key: value, with a space."
                )
            named[name] = self.read(value, expected, key if key == "options" else repr(name))
        return named

    def _settings(self, node: Node, expected: model.StructType, owner: str) -> Any:
        fields = {field.name: field for field in expected.fields}
        entries = self._entries(node, owner)
        values = {}
        for key, (key_node, value) in entries.items():
            if key not in fields:
                # Only the first word is shown: without a space after its colon, a key takes in its value.
                error = unknown_name("key", re.split(r"[:=]", without_secrets(key))[0], fields)
                remedy = "Put a space after the colon." if ":" in key else error.remedy
                if isinstance(node, MappingNode) and node.flow_style and value.value == "":
                    remedy = f"Inside braces, put text with a comma in quotes. {remedy}"
                raise self._document.mistake(key_node, f"{error.problem} in {owner}", remedy)
            is_name = value.value and key in _NAME_KEYS
            if is_name or not _is_null(value):
                values[key] = self.read(value, fields[key].type, key)
        for field in fields.values():
            if field.required and values.get(field.name, ()) == ():
                raise self._document.mistake(node, f"{owner} needs {field.name}", f"Add {field.name}: to it.")
        if both := set(values.get("accept", ())) & set(values.get("reject", ())):
            problem = f"{min(both)} is both accepted and rejected"
            raise self._document.mistake(entries["reject"][0], problem, "Keep it in one list.")
        if "value" in values and "type" in values and DdbType.parse(values["type"]).family == "text":
            typed = entries["value"][1].value
            values["value"] = values["value"] if str(values["value"]).lower() == typed else typed  # 1.10
        return expected.cls(**values)

    def _text(self, text: str, key: str) -> str:
        if key in ("source", "target"):
            return located(with_variables(text, is_address=True), self._document.path.absolute().parent)
        if key == "type" and text.upper() != "YEAR":  # A level's own word; a column's plan refuses it later.
            DdbType.parse(text)
        return with_variables(text) if key == "options" else text


def _scalar(text: str, expected: model.Type, key: str) -> Any:
    if isinstance(expected, model.BoolType):
        if text.lower() not in _SWITCHES:
            raise UsageError(f"{key} is either true or false", remedy=f"Write {key}: true or {key}: false.")
        return _SWITCHES[text.lower()]
    if isinstance(expected, model.IntType):
        if not re.fullmatch(r"[0-9]{1,19}", text) or int(text) < (expected.ge or 0):
            raise UsageError(
                f"{key} takes a whole number, {expected.ge or 0} or more", remedy="Use digits alone."
            )
        return int(text)
    if isinstance(expected, model.LiteralType):
        return _choice(text, list(expected.values), key)
    kinds = sorted(ACCEPTING if key == "accept" else REJECTABLE)
    return _choice(text, kinds, f"kind to {key}")


def _choice(text: str, allowed: list[Any], what: str) -> Any:
    for candidate in allowed:
        if candidate.lower().replace("_", "-") == text.lower().replace("_", "-"):
            return candidate
    raise unknown_name(what, without_secrets(text), allowed)


def _constant(node: Node, choices: list[model.Type]) -> Any:
    """Read a number or boolean only if none of its spelling is lost: 007 and 09:30 stay text."""
    text, lower = node.value, node.value.lower()
    allows = {type(choice) for choice in choices}
    if not is_bare(node):
        return text
    if _INTEGER.fullmatch(text) and -(2**63) <= int(text) < 2**63:
        return int(text)
    if model.BoolType in allows and lower in _BOOLEANS:
        return _BOOLEANS[lower]
    if model.FloatType in allows and lower in _SPECIAL_FLOATS:
        return float(_SPECIAL_FLOATS[lower])
    if model.FloatType in allows and _FLOAT.fullmatch(lower) and Decimal(repr(float(text))) == Decimal(text):
        return float(text)
    return text
