"""Checks a server, and what ddbmigrate assumes of it."""

import re
from contextlib import closing
from functools import partial

from ddbmigrate.connectors.access import Access
from ddbmigrate.connectors.dolphindb import fence, releases, scripts
from ddbmigrate.connectors.dolphindb.checks import Check, Verdict, attempt
from ddbmigrate.connectors.dolphindb.endpoint import Endpoint
from ddbmigrate.connectors.dolphindb.self_test import run_self_test
from ddbmigrate.connectors.dolphindb.server import Server
from ddbmigrate.connectors.dolphindb.target import ServerTarget
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.units import bytes_text

__all__ = ["Check", "examine"]

_NODE_KINDS = {0: "data node", 2: "controller", 3: "single node", 4: "compute node"}
_CONTROLLER = 2
# With a port, since a release such as 2.00.10.4 looks like an address.
_IP_ADDRESS = re.compile(r"\b\d{1,3}(\.\d{1,3}){3}(?=:\d)")
# Any one of each group's columns in getUserAccess; the names differ between versions.
_RIGHTS = {
    "read": ("ACCESS_READ", "TABLE_READ"),
    "insert": ("ACCESS_INSERT", "TABLE_INSERT", "TABLE_WRITE"),
    "delete": ("ACCESS_DELETE", "TABLE_DELETE", "TABLE_WRITE"),
    "create tables": ("DBOBJ_CREATE", "DB_OWNER"),
    "create databases": ("DB_OWNER",),
    "add partitions": ("DB_MANAGE", "DB_OWNER"),
}
_SETTINGS = {
    "newValuePartitionPolicy": "a user who may not add partitions needs it to be add",
    "allowMissingPartitions": "rows that no partition takes are refused, whatever this is",
    "maxTransactionRatio": "a batch over this share of the cache is split",
    "maxPartitionNumPerQuery": "a count over more partitions is split",
}


def examine(address: str, access: Access, self_test: bool) -> list[Check]:
    """Without `self_test` it changes nothing. A wrong address raises; any other fault is a check.

    The self-test's checks name no host, user or database, so that they can go into a bug report.
    """
    with closing(Server(Endpoint.parse(address), access)) as server:
        checks = [attempt("login", partial(_login, server))]
        if checks[0].status != "failed":
            checks += _looks(server)
            checks += run_self_test(server, _release(server)) if self_test else []
    return [_anonymous(check, server.endpoint) for check in checks] if self_test else checks


def _looks(server: Server) -> list[Check]:
    return [
        attempt("version", partial(_version, server)),
        attempt("node", partial(_node, server)),
        attempt("rights", partial(_rights, server), "warning"),
        attempt("recovery rights", partial(_recovery_rights, server), "warning"),
        attempt("database", partial(_database, server)),
        attempt("dataSync", partial(_data_sync, server), "warning"),
        *(attempt(name, partial(_plain_setting, server, name), "warning") for name in _SETTINGS),
        attempt("size", partial(_capacity, server), "warning"),
    ]


def _login(server: Server) -> Verdict:
    with server.borrow() as connection:
        user = fence.identify(connection)["user"]
    if server.login_method is None:
        return "warning", f"the address names no user, so the session is {user}'s"
    if server.endpoint.tls:
        return "ok", f"{user}, by {server.login_method}, over TLS with a verified certificate"
    if server.login_method == "clear text":
        return "warning", f"{user}, with the password in clear text; use ?tls=true"
    return "ok", f"{user}, by {server.login_method}; the data is not encrypted"


def _release(server: Server) -> releases.Release:
    return releases.parse_release(attempt("version", lambda: ("ok", server.ask(scripts.VERSION, str))).detail)


def _version(server: Server) -> Verdict:
    version = server.ask(scripts.VERSION, str)
    release = releases.parse_release(version)
    if release < releases.OLDEST:
        return "failed", f"{version}; ddbmigrate needs {releases.release_text(releases.OLDEST)} or later"
    if missing := [engine for engine, since in releases.ENGINE_SINCE.items() if release < since]:
        return "warning", f"{version}; it lacks {' and '.join(missing)}, so TSDB is proposed instead"
    return "ok", version


def _node(server: Server) -> Verdict:
    kind = server.ask(scripts.NODE_TYPE, int)
    if kind == _CONTROLLER:
        return "failed", "this is a controller; use the port of a data node or a compute node"
    return "ok", f"a {_NODE_KINDS.get(kind, f'node of type {kind}')}"


def _rights(server: Server) -> Verdict:
    with server.borrow() as connection:
        held = fence.rights(connection)
    missing = [what for what, names in _RIGHTS.items() if all(held.get(name) != "allow" for name in names)]
    if missing:
        return "warning", f"no general right to {', '.join(missing)}; a group or a database may grant it"
    return "ok", f"may {', '.join(_RIGHTS)}"


def _recovery_rights(server: Server) -> Verdict:
    """What a run needs after a lost reply or a crash."""
    with server.borrow() as connection:
        fence.check_sight(connection, fence.identify(connection))
        fence.unsettled_chunks(connection, "")
    return "ok", "may list the sessions, jobs and chunks that show whether a write has ended"


def _database(server: Server) -> Verdict:
    name = server.endpoint.address.path
    if server.endpoint.shared_kind or not name:
        return "skipped", "the address names no database"
    target = ServerTarget(server, name)
    path, scheme = target.path(""), target.scheme("")
    if scheme is None:
        return "ok", f"{path} does not exist yet"
    if not scheme.atomic:
        return "warning", f'{path} has atomic="CHUNK", so an interrupted write can land in part'
    levels = ", ".join(f"{level.kind} of {level.type}" for level in scheme.levels)
    return "ok", f"{path} is {scheme.engine}, by {levels}"


def _plain_setting(server: Server, name: str) -> Verdict:
    value = server.setting(name)
    return ("ok", f"{value}; {_SETTINGS[name]}") if value else ("skipped", "the server does not show it")


def _data_sync(server: Server) -> Verdict:
    value = server.setting("dataSync")
    if value in ("1", "true"):
        return "ok", f"{value}; acknowledged rows are on disk"
    return "warning", f"{value or 'not shown'}; a power cut can lose acknowledged rows, so verify after one"


def _capacity(server: Server) -> Verdict:
    size = server.capacity
    advice = f"partitions of up to {bytes_text(size.partition_bytes)}"
    advice += f", inserts of up to {bytes_text(size.batch_bytes)}"
    return "ok", f"{bytes_text(size.memory)} and {size.workers} workers; {advice}"


def _anonymous(check: Check, endpoint: Endpoint) -> Check:
    """Take the names of the site out of a check, so that it can be published."""
    address = endpoint.address
    detail = _IP_ADDRESS.sub("<host>", check.detail.replace(str(endpoint), "the server"))
    hosts = [endpoint.at_node(node).address.host for node in endpoint.nodes]
    names = dict.fromkeys([address.host, *hosts], "<host>") | {
        address.user: "<user>",
        address.path: "<database>",
    }
    names |= {endpoint.catalog or "": "<catalog>", endpoint.ca or "": "<file>"}
    for name in sorted(filter(None, names), key=len, reverse=True):
        detail = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", names[name], detail)
    return replace(check, detail=detail)
