"""A broker that missed our acknowledgement sends a message again, which must be told from a new one."""

import hashlib
import struct

from ddbmigrate.connectors.streams.inbox import REMEMBERED_MESSAGES

_MARK = struct.Struct("<H8s")
_UNCERTAIN = bytes(8)


class Repeats:
    """This recognises a repeat: it is flagged, and has the packet id, topic and payload of a recent message.

    Where a broker uses an id again that soon, an equal payload may be a new message, and so is kept.
    """

    def __init__(self, marks: bytes) -> None:
        self._count = 0
        self._recent: dict[int, tuple[int, bytes]] = {}  # by packet id: the message's number and digest
        self._unsaved = bytearray()
        for packet_id, digest in _MARK.iter_unpack(marks):
            self._remember(packet_id, digest)

    def is_new(self, packet_id: int, topic: str, payload: bytes, is_flagged: bool) -> bool:
        digest = hashlib.blake2b(topic.encode() + b"\0" + payload, digest_size=8).digest()
        earlier = self._recent.get(packet_id)
        if earlier and self._count - earlier[0] < REMEMBERED_MESSAGES:
            if is_flagged and earlier[1] == digest:
                return False
            digest = _UNCERTAIN
        self._remember(packet_id, digest)
        self._unsaved += _MARK.pack(packet_id, digest)
        return True

    def _remember(self, packet_id: int, digest: bytes) -> None:
        self._count += 1
        self._recent[packet_id] = (self._count, digest)

    def take_marks(self) -> bytes:
        """Return the marks of the messages since the last call, for the inbox to store with them."""
        marks, self._unsaved = bytes(self._unsaved), bytearray()
        return marks
