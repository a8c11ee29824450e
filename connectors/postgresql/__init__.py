"""PostgreSQL as a source: `postgresql://user@host:5432/database`."""

from ddbmigrate.connectors.access import Access, ServerAddress, check_options, import_extra, unknown_name
from ddbmigrate.connectors.sql.login import checked_tls, database_address, logged_in
from ddbmigrate.connectors.sql.source import SqlSource
from ddbmigrate.mappings.records import replace

# An address copied from another PostgreSQL tool has libpq's names for our settings.
_LIBPQ_FILES = {"sslrootcert": "ca", "sslcert": "cert", "sslkey": "key", "host": "socket"}
_SSL_MODES = {
    "disable": "false",
    "allow": None,
    "prefer": None,
    "require": "unverified",
    "verify-ca": "verify-ca",
    "verify-full": "true",
}


def _parsed(address: str) -> ServerAddress:
    server = database_address(f"postgresql://{address.partition('://')[2]}", 5432, ("sslmode", *_LIBPQ_FILES))
    settings = {_LIBPQ_FILES.get(name, name): value for name, value in server.settings.items()}
    mode = settings.pop("sslmode", "prefer")
    if mode not in _SSL_MODES:
        raise unknown_name("sslmode", mode, _SSL_MODES, str(server))
    if tls := _SSL_MODES["verify-ca" if mode == "require" and "ca" in settings else mode]:
        settings.setdefault("tls", tls)
    return checked_tls(replace(server, settings=settings))


def open_source(address: str, access: Access) -> SqlSource:
    server = _parsed(address)
    check_options(access.options, ("schema",), str(server))
    import_extra("pg8000", "postgresql")
    from ddbmigrate.connectors.postgresql.database import PostgreSql

    return logged_in(server, access, lambda login: PostgreSql(login, access.options.get("schema")))
