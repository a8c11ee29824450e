"""This feed follows an MQTT topic filter. Its address, options and columns are defined here."""

import re
import ssl
from urllib.parse import quote, unquote

from ddbmigrate.connectors.access import (
    CLEARTEXT,
    Access,
    ServerAddress,
    check_options,
    cleartext_refused,
    import_extra,
)
from ddbmigrate.connectors.streams.feed import BATCH_OPTIONS, RECEIVED_AT, Listening, Record, password_of
from ddbmigrate.connectors.streams.payloads import PAYLOAD_OPTIONS, reader_for
from ddbmigrate.connectors.tls import TLS_FILES, verifying_context
from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.mappings.names import legal_name
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.types import DdbType

_PORT, _TLS_PORT = 1883, 8883
_SETTINGS = ("tls", *TLS_FILES, CLEARTEXT, "client_id", "protocol")
_CHOICES = {"tls": ("false", "true"), "protocol": ("5", "3.1.1")}
_FILTER = re.compile(r"((\+|[^/+#\0]*)/)*(\+|#|[^/+#\0]*)")


class MqttFeed:
    """This `Feed` gives a row for each record in the messages of a topic filter."""

    subject = "topic"
    clock = RECEIVED_AT

    def __init__(self, text: str, access: Access) -> None:
        self.server, self.topic = _parse(text)
        self.address = f"{replace(self.server, user='', settings={})}/{quote(self.topic, safe='/+#$')}"
        check_options(access.options, [*PAYLOAD_OPTIONS, "topic_columns", *BATCH_OPTIONS], self.address)
        self.row_options = {key: value for key, value in access.options.items() if key not in BATCH_OPTIONS}
        self._read = reader_for(self.row_options, self.address)
        self._levels = _named_levels(self.topic, access.options.get("topic_columns"), self.address)
        words = [level for level in self.topic.split("/") if level not in ("", "+", "#")]
        self.name = legal_name("_".join(words) or "messages", "t")
        self.tls = _tls_context(self.server)
        import_extra("paho.mqtt.client", "mqtt")
        self.password = password_of(self.server, access, "mqtt")
        if self.server.user and self.password and not (self.tls or self.server.allows_cleartext):
            raise cleartext_refused(self.address, "mqtts:// (and ca=FILE)")

    def listen(self, listening: Listening) -> None:
        from ddbmigrate.connectors.streams.mqtt_connection import Connection

        Connection(self, listening).run()

    def subject_columns(self) -> list[str]:
        return list(self._levels)

    def subject_parts(self, subject: str) -> list[str | None]:
        levels = subject.split("/")
        return ["/".join(levels[span]) or None for span in self._levels.values()]

    def known_fields(self, as_points: bool) -> dict[str, DdbType]:
        return {}

    def records(self, payload: bytes, as_points: bool) -> list[Record]:
        return self._read(payload)


open_feed = MqttFeed


def _parse(text: str) -> tuple[ServerAddress, str]:
    """Return an address's server and topic, in which `#` is a wildcard and a slash at either end counts."""
    scheme, _, rest = text.partition("://")
    server = ServerAddress.parse(f"mqtt://{rest}".replace("#", "%23"), 0, _SETTINGS)
    if scheme.lower() == "mqtts":
        server = replace(server, settings={**server.settings, "tls": "true"})
    place = rest.rpartition("@")[2]
    topic = unquote(place.partition("?")[0].partition("/")[2])
    port = server.port or (_TLS_PORT if server.settings.get("tls") == "true" else _PORT)
    server = replace(server, port=port, path="")
    for name, choices in _CHOICES.items():
        if server.settings.get(name, choices[0]) not in choices:
            raise UsageError(f"{name} must be {' or '.join(choices)}", str(server))
    if not topic or not _FILTER.fullmatch(topic):
        raise UsageError(
            f"{topic!r} is not a topic filter" if topic else "the address has no topic",
            str(server),
            "Write it as 'mqtt://host/plant/+/temperature'. + is one whole level, and a last # any number.",
        )
    return server, topic


def _named_levels(topic: str, asked: str | None, where: str) -> dict[str, slice]:
    """Return the levels that each wildcard stands for, by the name of its column."""
    levels = topic.split("/")
    if levels[0] == "$share":
        levels = levels[2:]  # the group's name is not part of the topics that arrive
    spans = [
        slice(n, n + 1 if level == "+" else None) for n, level in enumerate(levels) if level in ("+", "#")
    ]
    names = [name.strip() for name in asked.split(",")] if asked else []
    given = [*filter(None, names), MqttFeed.subject, RECEIVED_AT]
    if len(names) > len(spans) or len(set(given)) < len(given):
        raise UsageError(
            f"topic_columns names the topic's wildcards in order, and it has {len(spans)}",
            where,
            f"Give each a name of its own, other than topic and {RECEIVED_AT}; an empty one skips it.",
        )
    return {name: span for name, span in zip(names, spans, strict=False) if name}


def _tls_context(server: ServerAddress) -> ssl.SSLContext | None:
    if server.settings.get("tls") == "true":
        return verifying_context(server)
    if server.settings.keys() & TLS_FILES:
        raise UsageError("a certificate file is given, but TLS is off", str(server), "Add tls=true.")
    return None
