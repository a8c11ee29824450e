"""A `dolphindb://` address and its settings."""

import math
import re
from pathlib import Path
from typing import Literal

from msgspec import Struct

from ddbmigrate.connectors.access import ServerAddress, unknown_name
from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.mappings.records import replace

SharedKind = Literal["MEMORY", "STREAM"]

DEFAULT_PORT = 8848
DEFAULT_TIMEOUT = 600.0
_MAX_TIMEOUT = 1_000_000
_SETTINGS = ("tls", "ca", "timeout", "catalog", "kind", "nodes", "cleartext", "compress")
_KINDS: dict[str, SharedKind] = {"memory": "MEMORY", "stream": "STREAM"}
_CHOICES = {
    "tls": ("true", "false"),
    "compress": ("true", "false"),
    "kind": tuple(_KINDS),
}
_NODE = re.compile(r"(?:([\w.-]+)|\[([0-9A-Fa-f:.]+)\]):([0-9]{1,5})")


class Endpoint(Struct, frozen=True):
    address: ServerAddress
    tls: bool
    ca: str | None
    timeout: float  # the longest silence from the server, and the longest wait in a fence
    catalog: str | None
    shared_kind: SharedKind | None

    @classmethod
    def parse(cls, text: str) -> "Endpoint":
        address = ServerAddress.parse(text, DEFAULT_PORT, _SETTINGS)
        settings, where = address.settings, str(address)
        for name, known in _CHOICES.items():
            if name in settings and settings[name] not in known:
                raise unknown_name(f"value of {name}", settings[name], known, where)
        tls = settings.get("tls") == "true"
        if "ca" in settings and not tls:
            raise UsageError("a certificate file is given, but TLS is off", where, "Add tls=true.")
        if "catalog" in settings and "kind" in settings:
            raise UsageError("shared tables belong to no catalog", where, "Remove catalog or kind.")
        if "nodes" in settings and "kind" in settings:
            raise UsageError("a shared table lives on one node", where, "Remove nodes or kind.")
        for node in _nodes(address):
            _host_and_port(node, where)
        try:
            timeout = float(settings.get("timeout", DEFAULT_TIMEOUT))
        except ValueError:
            timeout = math.nan
        if not 0 < timeout <= _MAX_TIMEOUT:
            raise UsageError(f"timeout must be a number of seconds, above 0 and up to {_MAX_TIMEOUT}", where)
        ca = str(Path(settings["ca"]).expanduser().absolute()) if "ca" in settings else None
        address = replace(address, settings={**settings, "ca": ca}) if ca else address
        return cls(address, tls, ca, timeout, settings.get("catalog"), _KINDS.get(settings.get("kind", "")))

    @property
    def nodes(self) -> list[str]:
        """Return the nodes that writes are spread over, each as host:port."""
        return _nodes(self.address)

    @property
    def takes_clear_password(self) -> bool:
        return self.tls or self.address.allows_cleartext

    @property
    def compresses(self) -> bool | None:
        """It is None where the link's speed is to decide."""
        return {"true": True, "false": False}.get(self.address.settings.get("compress", ""))

    def at_node(self, node: str) -> "Endpoint":
        host, port = _host_and_port(node, str(self))
        return replace(self, address=replace(self.address, host=host, port=port))

    def __str__(self) -> str:
        return str(self.address)


def _nodes(address: ServerAddress) -> list[str]:
    return address.settings["nodes"].split(",") if "nodes" in address.settings else []


def _host_and_port(node: str, where: str) -> tuple[str, int]:
    if not (match := _NODE.fullmatch(node)) or not 0 < int(match[3]) < 65536:
        raise UsageError(f"{node!r} is not a host and port", where, "Write nodes=host1:8848,host2:8848.")
    return match[1] or match[2], int(match[3])
