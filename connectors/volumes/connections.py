"""A storage connection has settings under ClickZetta's names, from which a filesystem is opened."""

import re
from collections.abc import Mapping
from typing import Any

from ddbmigrate.connectors.files.object_stores import store_settings
from ddbmigrate.mappings.errors import UsageError

_PLACE = {"ENDPOINT": "endpoint", "REGION": "region"}
_KEYS = {"ACCESS_KEY": "access_key", "SECRET_KEY": "secret_key"}
SETTINGS = {
    "S3": _KEYS | _PLACE,
    "OSS": {"ACCESS_ID": "access_key", "ACCESS_KEY": "secret_key"} | _PLACE,
    "COS": _KEYS | _PLACE | {"APP_ID": "app_id"},
}
_ENDPOINT = re.compile(r"(https?://)?[\w.-]+(:\d{1,5})?/?", re.ASCII)
_REGION_IN_HOST = re.compile(
    r"(?:s3[.-]|oss-|cos\.)([a-z0-9-]+?)(?:-internal)?\.(?:amazonaws|aliyuncs|myqcloud)"
)
_LOCATION = re.compile(r"(?is)(s3|oss|cos)://([a-z0-9][a-z0-9._-]*)(?:/(.*))?")


def connection_settings(kind: str, given: Mapping[str, str]) -> dict[str, str]:
    """Check a connection's settings, and give them the file readers' names. No error shows a value."""
    names = SETTINGS[kind]
    if missing := [name for name, own in names.items() if own.endswith("_key") and not given.get(name)]:
        raise UsageError(f"a connection of TYPE {kind} needs {' and '.join(missing)}")
    settings = {names[name]: value for name, value in given.items()}
    endpoint = settings.get("endpoint")
    if endpoint is not None and not _ENDPOINT.fullmatch(endpoint):
        raise UsageError("ENDPOINT is not a host name", remedy="Write 'host' or 'http://host:port'.")
    if region := _REGION_IN_HOST.search(endpoint or ""):
        settings.setdefault("region", region[1])
    if not (endpoint or settings.get("region")):
        raise UsageError("the connection needs a REGION or an ENDPOINT")
    return settings


def split_location(location: str) -> tuple[str, str, str]:
    """Return the kind of store, the bucket and the prefix."""
    if not (match := _LOCATION.fullmatch(location)):
        raise UsageError(
            "LOCATION is not the address of a bucket",
            remedy="Write 's3://bucket/prefix', or with oss:// or cos://. Keys go in the connection.",
        )
    return match[1].upper(), match[2], match[3] or ""


def full_bucket_name(bucket: str, settings: Mapping[str, str]) -> str:
    suffix = f"-{settings['app_id']}" if settings.get("app_id") else ""
    return bucket.removesuffix(suffix) + suffix


def filesystem_arguments(kind: str, settings: Mapping[str, str]) -> dict[str, Any]:
    arguments = store_settings(kind.lower(), settings)
    arguments.pop("session_token", None)  # one from the environment belongs to other keys
    return arguments
