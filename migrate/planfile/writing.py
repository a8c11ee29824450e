"""A plan is written for people to read and edit, with one line for each column and partition level."""

import re
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
import yaml

from ddbmigrate.settings import PlanSettings

KeyPath = tuple[str, ...]

_WIDTH, _COMMENT_WIDTH = 110, 102
_LONGEST_KEY = 250  # YAML finds the colon only after a key of limited length
_BARE = re.compile(r"(?:[^\W\d]|/)[\w./()-]*(?: [\w./()-]+)*")
_YAML_WORDS = frozenset({"null", "true", "false", "yes", "no", "on", "off", "y", "n"})


def write_plan(settings: PlanSettings, comments: Mapping[KeyPath, str], header: str) -> str:
    """Return a plan as YAML, with each comment on its key's line or the nearest line that holds it.

    An item of a list has its position as key: ("tables", "trade", "partition", "0").
    A `${NAME}` in an address or option is written as it is, and so refers to the environment.
    """
    plan = msgspec.to_builtins(settings)
    lines = dict(_lines({"version": plan.pop("version"), **plan} if "version" in plan else plan, ()))
    remarks: dict[KeyPath, list[str]] = {(): _comment_lines(header)}
    for path, comment in comments.items():
        while path and path not in lines:
            path = path[:-1]
        remarks.setdefault(path, []).extend(_comment_lines(comment))
    written = remarks[()]
    for path, text in lines.items():
        indent, above = "  " * (len(path) - 1), remarks.get(path, [])
        text = indent + text.replace("\n", f"\n{indent}")
        if len(above) == 1 and len(text) + len(above[0]) + 2 <= _WIDTH:
            written.append(f"{text}  {above[0]}")
        else:
            written += [*(indent + remark for remark in above), text]
    return "\n".join(written) + "\n"


def _comment_lines(comment: str) -> list[str]:
    printable = ("".join(c if c.isprintable() else " " for c in line) for line in comment.splitlines())
    wrapped = (
        textwrap.wrap(line, _COMMENT_WIDTH, subsequent_indent=" " * 6, break_on_hyphens=False)
        for line in printable
    )
    return [f"# {line}" for lines in wrapped for line in lines]


def _lines(mapping: Mapping[str, Any], parent: KeyPath) -> Iterator[tuple[KeyPath, str]]:
    is_of_columns = parent == ("defaults", "columns") or (len(parent) == 3 and parent[2] == "columns")
    for key, value in mapping.items():
        path, name = (*parent, key), _flow(key)
        label = f"{name}:" if len(name) <= _LONGEST_KEY else f"? {name}\n:"
        if isinstance(value, dict) and value and not is_of_columns:
            yield path, label
            yield from _lines(value, path)
        elif isinstance(value, tuple | list) and value and key in ("partition", "source"):
            yield path, label
            yield from (((*path, str(place)), f"- {_flow(item)}") for place, item in enumerate(value))
        else:
            yield path, f"{label} {_flow(value)}"


def _flow(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, tuple | list):
        return "[" + ", ".join(map(_flow, value)) + "]"
    if isinstance(value, str) and _BARE.fullmatch(value) and value.lower() not in _YAML_WORDS:
        return value
    style = '"' if isinstance(value, str) else None
    return yaml.safe_dump(value, default_style=style, allow_unicode=True, width=1 << 30).split("\n")[0]
