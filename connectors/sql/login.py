"""What the addresses and logins of MySQL and PostgreSQL have in common."""

import ssl
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Literal

from ddbmigrate.connectors.access import CLEARTEXT, Access, ServerAddress, password_variable, without_secrets
from ddbmigrate.connectors.sql.source import Database, LoginRefused, SqlSource
from ddbmigrate.connectors.tls import TLS_FILES, verifying_context
from ddbmigrate.mappings.errors import SourceError, UsageError
from ddbmigrate.mappings.records import replace

_PATHS = (*TLS_FILES, "socket")
_VERIFIED = ("true", "verify-ca")


def database_address(address: str, default_port: int, own_settings: Collection[str] = ()) -> ServerAddress:
    """Parse an address that must name a database."""
    server = ServerAddress.parse(address, default_port, ("tls", *_PATHS, CLEARTEXT, *own_settings))
    if not server.path:
        raise UsageError("the address names no database", str(server), "End it with /DATABASE.")
    if without_secrets(server.path) != server.path:
        remedy = f"End the address with /DATABASE, and set {password_variable(server.scheme)}."
        raise UsageError("the database's name runs on into a password", without_secrets(address), remedy)
    return server


def checked_tls(server: ServerAddress) -> ServerAddress:
    """Return the address with absolute paths, after checking that its TLS settings agree."""
    settings = dict(server.settings)
    tls = settings.setdefault("tls", "true") if "ca" in settings else settings.get("tls")
    if tls not in (None, "false", "unverified", *_VERIFIED):
        raise UsageError("tls must be true, verify-ca, unverified or false", str(server))
    if (tls == "false" and settings.keys() & TLS_FILES) or (tls == "unverified" and "ca" in settings):
        raise UsageError(f"the certificate has no effect with tls={tls}", str(server), "Remove one of them.")
    if tls == "verify-ca" and "ca" not in settings:
        remedy = "Add ca=FILE. MySQL writes its own authority to ca.pem in its data folder."
        raise UsageError("tls=verify-ca needs the server's own authority", str(server), remedy)
    for name in settings.keys() & _PATHS:
        settings[name] = str(Path(settings[name]).expanduser().absolute())
    return replace(server, settings=settings)


def tls_context(server: ServerAddress) -> ssl.SSLContext | Literal[False] | None:
    """Return the context that the address requires, False for no TLS, or None to let the server choose."""
    tls = server.settings.get("tls")
    if tls == "false" or not (tls or server.settings.keys() & TLS_FILES):
        return False if tls or "socket" in server.settings else None
    context = verifying_context(server)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # the certificates that MySQL generates fail it
    context.check_hostname = tls == "true"
    if tls not in _VERIFIED:
        context.verify_mode = ssl.CERT_NONE
    return context


def may_see_password(server: ServerAddress) -> bool:
    """Tell whether the server is verified, local or allowed by the address to get a clear password."""
    return server.settings.get("tls") in _VERIFIED or "socket" in server.settings or server.allows_cleartext


def wrong_login(problem: str, where: str, scheme: str) -> LoginRefused:
    remedy = f"Check the user, and give the password in {password_variable(scheme)} or at the prompt."
    return LoginRefused(problem, where, remedy)


def untrusted_server(problem: str, where: str) -> SourceError:
    remedy = (
        "Give the server's authority with ca=FILE, and use its certified name. "
        "For a certificate without the name, as MySQL generates, add tls=verify-ca."
    )
    return SourceError(problem, where, remedy)


def logged_in(
    server: ServerAddress, access: Access, connect: Callable[[ServerAddress], Database]
) -> SqlSource:
    """Open the source, and prompt for a password if none was given and the server wants one."""
    try:
        return SqlSource(connect(server), access)
    except LoginRefused:
        if server.password is not None or access.ask_password is None:
            raise
    password = access.ask_password(f"Password for {server}")
    return SqlSource(connect(replace(server, password=password)), access)
