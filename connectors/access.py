"""What every connector is opened with: options, addresses and passwords."""

import importlib
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from types import ModuleType
from typing import Protocol, TypeVar
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from ddbmigrate.mappings.errors import MigrateError, UsageError

Result = TypeVar("Result")
CLEARTEXT = "cleartext"  # a setting of every address whose login can need it
_URL_PASSWORD = re.compile(r"(://[^/:]*?|^\w+[:/]/[^/:]*?|^[^/:]+(?=:[^/])):.*@", re.DOTALL)
_NAMED_SECRET = re.compile(
    r"(?i)\b(\w*(?:pwd|\bpass\b|password|passwd|secret|token|signature|credential|access_?key)\w*\s*=\s*)"
    r"(\{(?:[^}]|\}\})*\}|[^;&]*)"
)


class Workers(Protocol):
    """The other machines of a cluster, to which a source may hand the work of describing its tables."""

    folder: Path  # they all have it, and it is removed when the source is closed
    threads: int

    def run(self, calls: Sequence[Callable[[], Result]]) -> list[Result]:
        """Make calls that pickle and may be made twice. Raise the error of the first that fails."""


@dataclass(frozen=True)
class Access:
    options: Mapping[str, str] = field(default_factory=dict, repr=False)  # from `--option KEY=VALUE`
    query: str | None = None  # from `--query`: the source then has one table, named "query"
    ask_password: Callable[[str], str] | None = None  # takes a prompt; None without a terminal
    text_columns: frozenset[str] = frozenset()  # a reader that infers types leaves these as text
    exclude: tuple[str, ...] = ()  # from `--exclude`
    goes_past_damage: bool = False  # the command only looks, so a source may list damage and go on
    is_sync: bool = False  # the end of a file that is still being written may wait for a later pass
    cache: Path | None = None  # a folder for what a source has learned of its files, and can learn again
    slice_bytes: int | None = None  # a source that cuts its own slices makes none larger, if it can
    folders: Mapping[str, Path] = field(default_factory=dict)  # by option, that of the plan that gave it

    def path_in(self, option: str, path: str) -> str:
        """Make a path in an option's value absolute, from the plan's folder or else the working one."""
        return os.path.abspath(Path(self.folders.get(option, ""), os.path.expanduser(path)))

    workers: Workers | None = None

    def excludes(self, *names: str) -> bool:
        """Say whether `--exclude` matches any of these names, or them all, as in `table/slice`."""
        if not self.exclude:
            return False
        spellings = (*names, "/".join(names), "/".join(reversed(names)))
        return any(
            name == pattern or fnmatchcase(name, pattern) for pattern in self.exclude for name in spellings
        )


def without_secrets(address: str) -> str:
    """Return an address, however malformed, made fit to show."""
    return _NAMED_SECRET.sub(r"\1***", _URL_PASSWORD.sub(r"\1@", address))


def unknown_name(what: str, name: str, known: Collection[str], where: str | None = None) -> UsageError:
    """Return the error for a misspelt name, with the nearest known one."""
    import difflib

    by_lower_case = {candidate.lower(): candidate for candidate in known}
    guess = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    listed = ", ".join(list(known)[:30]) + (", ..." if len(known) > 30 else "")
    remedy = f"Did you mean {by_lower_case[guess[0]]!r}?" if guess else f"Known: {listed or 'none'}."
    return UsageError(f"there is no {what} {name!r}", where, remedy)


def check_options(given: Collection[str], known: Collection[str], where: str) -> None:
    for name in given:
        if name not in known:
            raise unknown_name("option", name, known, where)


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MigrateError(
            f"this needs the package {error.name}, which is part of the extra {extra!r}",
            remedy=f'In the ddbmigrate checkout, run: pip install ".[{extra}]"',
        ) from None


@dataclass(frozen=True)
class ServerAddress:
    """`scheme://user:password@host:port/path?settings`. Neither `str` nor `repr` shows the password."""

    scheme: str
    host: str
    port: int
    user: str
    path: str
    settings: Mapping[str, str]
    password: str | None = field(repr=False)

    @classmethod
    def parse(cls, address: str, default_port: int, known_settings: Collection[str]) -> "ServerAddress":
        """The password comes from the address, or else from `DDBMIGRATE_<SCHEME>_PASSWORD`."""
        shown = without_secrets(address)
        scheme, _, rest = address.partition("://")
        # Split at the last @ first, so that a password may hold / ? # and @ as typed.
        login, _, place = rest.rpartition("@")
        user, has_password, password = login.partition(":")
        try:
            parts = urlsplit(f"//{place}")
            host, port = parts.hostname, parts.port or default_port
        except ValueError:
            host = None
        if not host or _NAMED_SECRET.search(user):  # the latter is what an @ in ?password= leaves
            example = f"{scheme}://user@host:{default_port}/name"
            raise UsageError("the address has no valid host and port", remedy=f"Write it as {example}.")
        settings = dict(parse_qsl(parts.query, keep_blank_values=True))
        check_options(settings, known_settings, shown)
        if settings.get(CLEARTEXT, "true") not in ("true", "false"):
            raise UsageError(f"{CLEARTEXT} must be true or false", shown)
        secret = unquote(password) if has_password else os.environ.get(password_variable(scheme))
        return cls(
            scheme.lower(), host, port, unquote(user), unquote(parts.path.strip("/")), settings, secret
        )

    @property
    def allows_cleartext(self) -> bool:
        """Tell whether the user lets the password travel in clear to a server that is not verified."""
        return self.settings.get(CLEARTEXT) == "true"

    def __str__(self) -> str:
        user = f"{quote(self.user, safe='')}@" if self.user else ""
        host = f"[{self.host}]" if ":" in self.host else self.host
        path = f"/{quote(self.path)}" if self.path else ""
        settings = f"?{urlencode(sorted(self.settings.items()), safe='/')}" if self.settings else ""
        return f"{self.scheme}://{user}{host}:{self.port}{path}{settings}"


def cleartext_refused(where: str, how_to_verify: str) -> UsageError:
    """Return the error for a login that would give the password to a server that has not proved who it is."""
    return UsageError(
        "this login needs the password in clear, and the server is not verified, so it was not sent",
        where,
        f"Verify the server with {how_to_verify} or, on a network that you trust, add {CLEARTEXT}=true.",
    )


def password_variable(scheme: str) -> str:
    return f"DDBMIGRATE_{scheme.upper()}_PASSWORD"
