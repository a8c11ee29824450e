"""The readers' settings, parsed once from `--option KEY=VALUE`."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ddbmigrate.connectors.access import check_options
from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.mappings.records import replace

STORE_OPTIONS = (
    "access_key",
    "secret_key",
    "session_token",
    "region",
    "endpoint",
    "anonymous",
    "bucket_in_host",
)
_END = 1 << 62
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}


@dataclass(frozen=True)
class Options:
    format: str | None = None
    encoding: str | None = None
    group: str | None = None
    path: str | None = None
    columns: tuple[str, ...] = ()
    rows: range | None = None
    text: tuple[str, ...] = ()
    null: tuple[str, ...] | None = None
    decimal: str | None = None
    dates: str | None = None
    arrays: str | None = None
    trim: bool = False
    header: bool | None = None
    names: tuple[str, ...] = ()
    skip: int | None = None
    skip_below_header: int | None = None
    skip_footer: int | None = None
    empty_rows: str | None = None
    fields: int | None = None
    sep: str | None = None
    quote: str = '"'
    escape: str = ""
    root: str | None = None
    nested: str = "columns"
    sheet: str | None = None
    formulas: str = "stop"
    dataset: str | None = None
    row_groups: range | None = None
    memo: str | None = None
    layout: str | None = None
    byte_order: str = "little"
    skip_bytes: int = 0
    metadata: str = "obey"

    @classmethod
    def parse(cls, given: Mapping[str, str], where: str) -> "Options":
        return cls().updated(given, where)

    def updated(self, given: Mapping[str, str], where: str) -> "Options":
        check_options(given, [*_PARSERS, *STORE_OPTIONS], where)
        parsed = {}
        for name in given.keys() & _PARSERS.keys():
            try:
                parsed[name] = _PARSERS[name](given[name])
            except ValueError as error:
                raise UsageError(
                    f"the option {name} cannot be {given[name]!r}", where, f"Give {error}."
                ) from None
        return replace(self, **parsed)

    def rows_within(self, count: int = _END) -> range:
        return range(count) if self.rows is None else range(count)[self.rows.start : self.rows.stop]


def _choice(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError("one of " + ", ".join(map(repr, choices)))
        return text.lower()

    return parse


def flag(text: str) -> bool:
    return _choice("true", "false", "yes", "no", "1", "0")(text) in ("true", "yes", "1")


def _count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text):
        raise ValueError("a whole number from 0")
    return int(text)


def _range(text: str) -> range:
    match = re.fullmatch(r"([0-9]{0,18}):([0-9]{0,18})", text)
    if not match or int(match[1] or 0) > int(match[2] or _END):
        raise ValueError("START:STOP, counted from 0 and without STOP itself, as in 10:15 or 10:")
    return range(int(match[1] or 0), int(match[2] or _END))


def _list(text: str) -> tuple[str, ...]:
    return tuple(item.strip() for item in text.split(","))


def _encoding(text: str) -> str:
    try:
        for name in _list(text):
            "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError("the name of a charset, such as utf-8, gb18030, cp1252 or utf-16") from None
    return ",".join(_list(text))


def _separator(text: str) -> str:
    if not text or re.search("[\r\n]", text):
        raise ValueError("the separator itself, or tab, comma, semicolon, pipe or space")
    return _SEPARATOR_NAMES.get(text.lower(), text)


def _mark(text: str) -> str:
    if text.lower() in ("", "none", "\\0", "\0"):
        return ""
    if len(text) != 1 or not text.isascii() or text.isspace():
        raise ValueError("one ASCII character, or none")
    return text


_PARSERS: dict[str, Callable[[str], Any]] = {
    "format": str.lower,
    "encoding": _encoding,
    "group": _choice("all", "file"),
    "path": str,
    "columns": _list,
    "rows": _range,
    "text": _list,
    "null": _list,
    "decimal": _choice(".", ","),
    "dates": _choice("dmy", "mdy"),
    "arrays": _separator,
    "trim": flag,
    "header": flag,
    "names": _list,
    "skip": _count,
    "skip_below_header": _count,
    "skip_footer": _count,
    "empty_rows": _choice("keep", "skip"),
    "fields": _count,
    "sep": _separator,
    "quote": _mark,
    "escape": _mark,
    "root": str,
    "nested": _choice("columns", "json"),
    "sheet": str,
    "formulas": _choice("stop", "null"),
    "dataset": str,
    "row_groups": _range,
    "memo": str,
    "layout": str,
    "byte_order": _choice("little", "big"),
    "skip_bytes": _count,
    "metadata": _choice("obey", "ignore"),
}
