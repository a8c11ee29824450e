"""A connection to a broker acknowledges each message only once the inbox has it on disk."""

import hashlib
import select
import ssl
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from ddbmigrate.connectors.streams.feed import Listening
from ddbmigrate.connectors.streams.inbox import CHUNK_BYTES, REMEMBERED_MESSAGES, Message
from ddbmigrate.connectors.streams.mqtt import MqttFeed
from ddbmigrate.connectors.streams.repeats import Repeats
from ddbmigrate.mappings.errors import SourceError, TransientError

_KEEPALIVE_SECONDS = 30
_ANSWER_SECONDS = 30.0
_POLL_SECONDS = 0.1
_SETTLE_SECONDS = 0.3  # for a broker that fetches a session's queue in the background
_SAMPLE_SECONDS = 2.0
_NEVER_EXPIRES = 0xFFFFFFFF
_UNUSED_FILTER = "ddbmigrate/unused"
_PASSING_REFUSALS = ("Server unavailable", "Server busy", "Connection rate exceeded", "Quota exceeded")
_SPEAK_OLDER = "If the broker does not speak MQTT 5, add ?protocol=3.1.1."
_SESSION_LOST = "the broker had lost the session, and with it any message that it was keeping"
_QUEUE_UNSEEN = "messages that the broker keeps for this sync are not counted: only taking them shows them"


class Connection:
    """This drives paho from the calling thread, so that no acknowledgement can reach a later connection."""

    def __init__(self, feed: MqttFeed, listening: Listening) -> None:
        self._feed = feed
        self._listening = listening
        self._inbox = listening.inbox
        self._is_lasting = listening.mode != "sample"
        self._is_version_5 = feed.server.settings.get("protocol", "5") == "5"
        self._was_subscribed = self._inbox.facts("session").get("subscribed") == "yes"
        self._repeats = Repeats(self._inbox.marks())
        self._messages: list[Message] = []
        self._size = 0
        self._seen = 0
        self._unacknowledged: list[int] = []
        self._answers: list[tuple[Any, Any]] = []
        self._client = self._new_client()

    def _new_client(self) -> paho.Client:
        feed = self._feed
        # Every broker must take an id of 23 letters and digits.
        own_id = f"ddbmigrate{hashlib.sha256(self._listening.identity.encode()).hexdigest()}"[:23]
        client = paho.Client(
            CallbackAPIVersion.VERSION2,
            feed.server.settings.get("client_id", own_id) if self._is_lasting else "",
            clean_session=None if self._is_version_5 else not self._is_lasting,
            protocol=paho.MQTTv5 if self._is_version_5 else paho.MQTTv311,
            reconnect_on_failure=False,
            manual_ack=True,
        )
        if feed.server.user:
            client.username_pw_set(feed.server.user, feed.password)
        if feed.tls:
            client.tls_set_context(feed.tls)
        client.on_message = self._on_message
        client.on_connect = self._on_connect
        client.on_subscribe = client.on_unsubscribe = self._on_answer
        return client

    def _on_connect(self, client: Any, data: Any, flags: Any, reason: Any, properties: Any) -> None:
        seconds = getattr(properties, "SessionExpiryInterval", _NEVER_EXPIRES)
        if self._is_lasting and seconds < _NEVER_EXPIRES:
            life = timedelta(seconds=seconds)
            self._listening.note(f"the broker drops the session and its messages once we are away for {life}")
        self._on_answer(client, data, flags, reason, properties)

    def _on_answer(self, _client: Any, _data: Any, detail: Any, reasons: Any, _properties: Any) -> None:
        self._answers.append((detail, reasons))

    def _on_message(self, _client: Any, _data: Any, message: paho.MQTTMessage) -> None:
        self._seen += 1
        if message.retain and self._was_subscribed and not self._is_lasting:
            return  # the lasting session has had it
        topic, payload = message.topic, bytes(message.payload)
        if message.qos:
            self._unacknowledged.append(message.mid)
            if not self._repeats.is_new(message.mid, topic, payload, message.dup):
                return
        self._messages.append((self._inbox.now(), topic, payload))
        self._size += len(payload)

    def run(self) -> None:
        listening = self._listening
        try:
            self._subscribe(self._connect())
            if listening.mode == "follow":
                while not listening.should_end:
                    self._receive()
                    self._acknowledge()
            else:
                self._collect(_SETTLE_SECONDS if self._is_lasting else _SAMPLE_SECONDS)
        finally:
            self._client.disconnect()

    def _connect(self) -> bool:
        """Connect, and tell whether the broker still has our session."""
        server, extras = self._feed.server, {}
        if self._is_version_5:
            properties = Properties(PacketTypes.CONNECT)
            # No more may be unacknowledged than we would recognise if they came again.
            properties.ReceiveMaximum = REMEMBERED_MESSAGES
            properties.SessionExpiryInterval = _NEVER_EXPIRES if self._is_lasting else 0
            extras = dict[str, Any](clean_start=not self._is_lasting, properties=properties)
        try:
            self._client.connect(server.host, server.port, _KEEPALIVE_SECONDS, **extras)
        except ssl.SSLCertVerificationError as error:
            problem = f"the broker's certificate is not trusted: {error.verify_message}"
            remedy = "Name its authority's certificate with ca=FILE, and use the host name that it has."
            raise SourceError(problem, self._feed.address, remedy) from None
        except (OSError, UnicodeError) as error:
            remedy = "Check the host, the port, and whether the broker expects tls=true."
            raise TransientError(f"cannot connect ({error})", self._feed.address, remedy) from None
        flags, _ = self._answer()
        return bool(flags.session_present)

    def _subscribe(self, has_session: bool) -> None:
        """Subscribe, unless the session already has, since each subscription resends retained messages."""
        if self._was_subscribed:
            if has_session:
                return
            self._listening.note(_SESSION_LOST if self._is_lasting else _QUEUE_UNSEEN)
        self._inbox.save_facts("session", {"subscribed": "no"})
        self._client.subscribe(self._feed.topic, qos=1)
        _, (granted,) = self._answer()
        if granted.is_failure:
            remedy = "Ask for the right to read this topic."
            raise SourceError(f"the broker refused the subscription: {granted}", self._feed.address, remedy)
        if granted.value == 0:
            self._listening.note("the broker grants only QoS 0, so it keeps nothing while we are away")
        self._inbox.save_facts("session", {"subscribed": "yes"})

    def _collect(self, seconds: float) -> None:
        """Receive the messages that the broker has queued, a window at a time, until a window is not full."""
        deadline = time.monotonic() + seconds
        self._receive_until(lambda: time.monotonic() > deadline)
        widest = 0
        while True:
            # Its answer comes after all that the broker had sent, and shows that it has our acknowledgements.
            self._client.unsubscribe(_UNUSED_FILTER)
            self._answer()
            window = len(self._unacknowledged)
            self._acknowledge()
            if not window or window < widest or self._listening.should_end or not self._is_lasting:
                return
            widest = window

    def _answer(self) -> tuple[Any, Any]:
        deadline = time.monotonic() + _ANSWER_SECONDS
        self._receive_until(
            lambda: bool(self._answers) or time.monotonic() > deadline or self._listening.stop.is_set()
        )
        if not self._answers:
            raise TransientError("the broker did not answer in time", self._feed.address)
        return self._answers.pop()

    def _receive_until(self, is_over: Callable[[], bool]) -> None:
        while not is_over():
            self._receive()

    def _receive(self) -> None:
        """Read what has come, up to a chunk, and store it."""
        client = self._client
        if (socket := client.socket()) is None:
            raise self._failure()
        if not (isinstance(socket, ssl.SSLSocket) and socket.pending()):
            select.select([socket], [socket] if client.want_write() else [], [], _POLL_SECONDS)
        failed, seen = False, -1
        while seen != self._seen and len(self._messages) < self._inbox.chunk_messages:
            seen = self._seen
            if (failed := bool(client.loop_read())) or self._size >= CHUNK_BYTES:
                break
        if self._messages:
            self._inbox.add(self._messages, self._repeats.take_marks())
            self._messages, self._size = [], 0
        if failed or client.loop_write() or client.loop_misc():
            raise self._failure()

    def _acknowledge(self) -> None:
        for packet_id in self._unacknowledged:
            self._client.ack(packet_id, 1)
        self._unacknowledged.clear()
        self._listening.last_heard = time.time()

    def _failure(self) -> TransientError | SourceError:
        where = self._feed.address
        reason = self._answers[-1][1] if self._answers else None
        if not getattr(reason, "is_failure", False):
            hint = f"Check the port, tls and cert, and that no other client has this id. {_SPEAK_OLDER}"
            return TransientError("the connection to the broker was lost", where, hint)
        problem = f"the broker refused the connection: {reason}"
        if str(reason) in _PASSING_REFUSALS:
            return TransientError(problem, where)
        remedy = _SPEAK_OLDER if "version" in str(reason) else "Check the user, the password and client_id."
        return SourceError(problem, where, remedy)
