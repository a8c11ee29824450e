"""This holds one session with an OPC UA server, which asyncua resumes or renews if the connection breaks."""

import asyncio
import dataclasses
import hashlib
import logging
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, cast

import msgspec
from asyncua import ua
from asyncua.client.client import Client
from asyncua.client.ua_client import UaClientState
from asyncua.common.node import Node
from asyncua.crypto import security_policies, uacrypto
from asyncua.ua.attribute_ids import AttributeIds
from asyncua.ua.uaerrors._base import UaError
from cryptography import x509

from ddbmigrate.connectors.access import cleartext_refused, unknown_name
from ddbmigrate.connectors.files.formats.cells import text_of, to_json
from ddbmigrate.connectors.streams.feed import Listening
from ddbmigrate.connectors.streams.inbox import Message
from ddbmigrate.connectors.streams.opcua import Change, OpcuaFeed
from ddbmigrate.mappings.errors import SourceError, TransientError, UsageError

_POLL_SECONDS = 0.05
ANSWER_SECONDS = 10.0  # how long to wait for the server to answer a request
_LONGEST_RECONNECT_SECONDS = 5.0
_SESSION_MILLISECONDS = 600_000
_NODES_PER_REQUEST = 500
_OVERFLOW = 0x480  # a status's info bits for "the queue overflowed"
_POLICIES = ("Basic256Sha256", "Aes128Sha256RsaOaep", "Aes256Sha256RsaPss")
_PASSING = ("BadTimeout", "BadServerHalted", "BadShutdown", "BadTooManySessions", "BadConnectionClosed")
_NO_SECURITY = security_policies.SecurityPolicyNone.URI
_NO_TIME = datetime(1601, 1, 1, tzinfo=UTC)

logging.getLogger("asyncua").addHandler(logging.NullHandler())


def listen(feed: OpcuaFeed, listening: Listening) -> None:
    try:
        asyncio.run(_Session(feed, listening).run())
    except OSError as error:
        problem = f"cannot connect ({str(error) or 'no answer in time'})"
        raise TransientError(problem, feed.address, "Check the host, the port and any server_cert.") from None
    except UaError as error:
        fault = TransientError if type(error).__name__ in _PASSING else SourceError
        remedy = "Check the user, the password, and whether the server expects cert, key and server_cert."
        raise fault(f"the server refused: {error}", feed.address, remedy) from None


class _Client(Client):
    hides_password = False

    def server_policy(self, token_type: ua.UserTokenType) -> ua.UserTokenPolicy:
        """Return the policy by which a login sends its password, and refuse one that sends it in clear."""
        policy = super().server_policy(token_type)
        if self.hides_password and policy.SecurityPolicyUri in (None, "", _NO_SECURITY):
            raise cleartext_refused(self.server_url.geturl(), "cert=FILE&key=FILE&server_cert=FILE")
        return policy


class _GrantWatcher:
    """This passes a subscription's calls on to its session, and keeps the replies that asyncua drops."""

    def __init__(self, session: Any, granted: Callable[[ua.MonitoredItemCreateResult], None]) -> None:
        self._session, self._granted = session, granted

    def __getattr__(self, name: str) -> Any:
        return getattr(self._session, name)

    async def create_monitored_items(self, request: ua.CreateMonitoredItemsParameters) -> Any:
        results = await self._session.create_monitored_items(request)
        for result in results:
            if result.StatusCode.is_good():
                self._granted(result)
        return results


class _Session:
    def __init__(self, feed: OpcuaFeed, listening: Listening) -> None:
        self._feed = feed
        self._listening = listening
        self._messages: list[Message] = []
        self._latest = listening.inbox.facts("latest")  # a digest of each node's last change
        self._unsaved: dict[str, str] = {}
        self._client = _Client(
            feed.address,
            ANSWER_SECONDS,
            auto_reconnect=listening.mode == "follow",
            reconnect_max_delay=_LONGEST_RECONNECT_SECONDS,
        )

    async def run(self) -> None:
        client, feed = self._client, self._feed
        client.name = client.description = "ddbmigrate"
        client.session_timeout = _SESSION_MILLISECONDS
        nodes = self._nodes()
        if feed.server.user:
            client.set_user(feed.server.user)
            client.set_password(feed.password or "")
            client.hides_password = bool(feed.password) and not (
                feed.is_encrypted or feed.server.allows_cleartext
            )
        if feed.is_encrypted:
            await self._secure()
        groups = [nodes[n : n + _NODES_PER_REQUEST] for n in range(0, len(nodes), _NODES_PER_REQUEST)]
        async with client:
            await (self._follow(groups) if self._listening.mode == "follow" else self._read(groups))
            is_connected = client.state is UaClientState.CONNECTED
        self._store(is_connected)

    def _nodes(self) -> list[Node]:
        nodes = []
        for text in self._feed.nodes:
            try:
                nodes.append(self._client.get_node(ua.NodeId.from_string(text)))
            except (UaError, ValueError):
                remedy = "Write it as ns=2;s=Name or ns=2;i=7."
                raise UsageError(f"{text!r} is not a node id", self._feed.address, remedy) from None
        return list(dict.fromkeys(nodes))

    async def _secure(self) -> None:
        """Set up encryption, in which the server must prove that it holds the key of `server_cert`."""
        settings, where = self._feed.server.settings, self._feed.address
        if (name := settings.get("policy", _POLICIES[0])) not in _POLICIES:
            raise unknown_name("security policy", name, _POLICIES, where)
        try:
            own = await uacrypto.load_certificate(settings["cert"])
            names = own.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
            self._client.application_uri = names.get_values_for_type(x509.UniformResourceIdentifier)[0]
            await self._client.set_security(
                getattr(security_policies, f"SecurityPolicy{name}"),
                settings["cert"],
                settings["key"],
                server_certificate=settings["server_cert"],
            )
        except (OSError, ValueError, TypeError, IndexError, x509.ExtensionNotFound) as error:
            remedy = (
                "Give .pem or .der files: a key without a passphrase, and a cert with an application URI."
            )
            raise UsageError(f"a certificate cannot be read: {error}", where, remedy) from None

    async def _read(self, groups: list[list[Node]]) -> None:
        for nodes in groups:
            request = ua.ReadParameters(TimestampsToReturn=ua.TimestampsToReturn.Both)
            request.NodesToRead = [ua.ReadValueId(node.nodeid, AttributeIds.Value) for node in nodes]
            for node, data in zip(nodes, await self._client.uaclient.read(request), strict=True):
                status = data.StatusCode or ua.StatusCode()
                if status.name.startswith(("BadNodeId", "BadAttributeId", "BadNotReadable", "BadUserAccess")):
                    raise self._unreadable(node, status)
                self._take(node, data)

    async def _follow(self, groups: list[list[Node]]) -> None:
        numbers, listening = self._feed.numbers, self._listening
        subscription = await self._client.create_subscription(max(numbers["publishing_ms"], 1), self)
        subscription.server = cast(Any, _GrantWatcher(subscription.server, self._note_grant))
        for nodes in groups:
            results = await subscription.subscribe_data_change(
                nodes, queuesize=numbers["queue"], sampling_interval=ua.Double(numbers["sampling_ms"])
            )
            for node, result in zip(nodes, results, strict=True):
                if isinstance(result, ua.StatusCode):
                    raise self._unreadable(node, result)
        is_connected = True
        while not listening.should_end:
            await asyncio.sleep(_POLL_SECONDS)
            was_connected, is_connected = is_connected, self._client.state is UaClientState.CONNECTED
            self._store(is_connected)
            if was_connected and not is_connected:
                listening.note("the connection to the server broke; changes that it did not queue are lost")
            if self._client.state is UaClientState.DISCONNECTED:
                raise ConnectionError("the session has ended")

    def _note_grant(self, grant: ua.MonitoredItemCreateResult) -> None:
        """Note when the server grants less than was asked, since a queue of one overflows with no sign."""
        numbers, shortfalls = self._feed.numbers, []
        if grant.RevisedQueueSize < numbers["queue"]:
            shortfalls.append(
                f"the server queues only {grant.RevisedQueueSize} of a node's changes between two sendings, "
                f"not {numbers['queue']}, and drops the others; lower --option publishing_ms"
            )
        if grant.RevisedSamplingInterval > numbers["sampling_ms"] > 0:
            shortfalls.append(
                f"the server samples every {grant.RevisedSamplingInterval:g} ms, "
                f"not {numbers['sampling_ms']}, and misses the changes in between"
            )
        for text in shortfalls:
            if text not in self._listening.notes:
                self._listening.note(text)

    def _unreadable(self, node: Node, status: ua.StatusCode) -> SourceError:
        problem = f"the value of {node.nodeid.to_string()} cannot be read: {status.name}"
        return SourceError(problem, self._feed.address, "Check the node's id, and the user's rights.")

    def datachange_notification(self, node: Node, _value: Any, notification: Any) -> None:
        self._take(node, notification.monitored_item.Value)

    def _take(self, node: Node, data: ua.DataValue) -> None:
        """Keep a node's new value, unless it is the last one again, as at the start of each subscription."""
        name, status = node.nodeid.to_string(), data.StatusCode or ua.StatusCode()
        source_time, server_time = _time(data.SourceTimestamp), _time(data.ServerTimestamp)
        value = _cell(data.Value.Value if data.Value else None)
        identity = msgspec.msgpack.encode((source_time, status.value, value))
        if (digest := hashlib.blake2b(identity, digest_size=12).hexdigest()) == self._latest.get(name):
            return
        self._latest[name] = self._unsaved[name] = digest
        if status.value & _OVERFLOW == _OVERFLOW:
            self._listening.note(
                "the server's queue overflowed, and it dropped changes; raise --option queue"
            )
        moment = source_time or server_time or datetime.now(UTC).isoformat()
        plain = ua.StatusCode(ua.UInt32(status.value & 0xFFFF0000))
        change = Change(moment, source_time, server_time, plain.name, status.value, value)
        self._messages.append((self._listening.inbox.now(), name, msgspec.msgpack.encode(change)))

    def _store(self, is_connected: bool) -> None:
        if self._messages:
            self._listening.inbox.add(self._messages, latest=self._unsaved)
            self._messages, self._unsaved = [], {}
        if is_connected:
            self._listening.last_heard = time.time()


def _time(value: datetime | None) -> str | None:
    return None if value in (None, _NO_TIME) else value.isoformat()


def _cell(value: Any) -> bool | int | float | str | None:
    """Return a boolean, or a number that LONG or DOUBLE holds, as it is, and any other value as text."""
    if value is None or isinstance(value, bool | float):
        return value
    if isinstance(value, int) and abs(value) < 2**63:
        return int(value)
    plain = _plain(value)
    text = to_json(plain) if isinstance(plain, dict | list) else text_of(plain)
    return text.encode(errors="backslashreplace").decode()


def _plain(value: Any) -> Any:
    if isinstance(value, ua.NodeId | ua.QualifiedName):
        return value.to_string()
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if dataclasses.is_dataclass(value):
        fields = (field.name for field in dataclasses.fields(value) if field.repr)
        return {name: _plain(getattr(value, name)) for name in fields}
    return value
