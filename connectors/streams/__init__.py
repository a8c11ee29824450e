"""This package listens to live feeds (MQTT topics and OPC UA nodes), and stores what arrives on disk."""

import importlib

from ddbmigrate.connectors.access import Access
from ddbmigrate.connectors.streams.feed import Feed

_MODULES = {"mqtt": "mqtt", "mqtts": "mqtt", "opc.tcp": "opcua"}


def open_feed(address: str, access: Access) -> Feed:
    """Check a feed's address and options, and return it without connecting."""
    module = _MODULES[address.partition("://")[0].lower()]
    return importlib.import_module(f"{__name__}.{module}").open_feed(address, access)
