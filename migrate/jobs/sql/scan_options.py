"""A scan's OPTIONS have ClickZetta's names and defaults, and are translated for the file readers."""

from dataclasses import fields

from ddbmigrate.connectors.access import unknown_name
from ddbmigrate.connectors.files.options import Options
from ddbmigrate.jobs.sql.statements import Scan
from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.mappings.records import replace

# A statement says which lines are data, so the reader looks for no empty rows, units or totals.
_BASE = {"CSV": Options(empty_rows="keep", skip_below_header=0, skip_footer=0)}
_DEFAULTS = {
    "CSV": {"header": "false", "sep": ",", "escape": "\\", "skip": "0"},
    "JSON": {"nested": "json"},  # child tables would be left out
    "BSON": {"nested": "json"},
}
# The readers settle these from the bytes, so they are only checked.
_CHECKED = {
    "linesep": ("\n", "\r\n", "\r"),
    "multiline": ("true", "false"),
    "compression": ("none", "gzip", "zstd", "zlib", "bz2", "xz", "lz4"),
    "explodearray": ("true",),
}
_OWN = ("nullvalue", "timezone")
_READERS = [
    f.name
    for f in fields(Options)
    if f.name not in ("format", "group", "path", "nested", "rows", "row_groups")
]


def reader_options(scan: Scan) -> Options:
    for name, value in scan.options.items():
        if name not in (known := [*_READERS, *_CHECKED, *_OWN]):
            raise unknown_name("option", name, known)
        if name in _CHECKED and value.lower() not in _CHECKED[name]:
            remedy = f"Give {' or '.join(map(repr, _CHECKED[name]))}."
            raise UsageError(f"the option {name} cannot be {value!r}", remedy=remedy)
    given = {name: value for name, value in scan.options.items() if name in _READERS}
    given = {**_DEFAULTS.get(scan.format, {}), **given, "format": scan.format}
    options = _BASE.get(scan.format, Options()).updated(given, "OPTIONS")
    nulls = (*(options.null or ()), *filter(None, [scan.options.get("nullvalue")]))
    return replace(options, null=nulls) if nulls else options


def changed_options(scan: Scan) -> list[tuple[str, object]]:
    """List the reader's options that differ from the base. Journals hold a digest of this list."""
    base, options = _BASE.get(scan.format, Options()), vars(reader_options(scan))
    return sorted((name, value) for name, value in options.items() if value != getattr(base, name))
