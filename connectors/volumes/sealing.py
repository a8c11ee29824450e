"""A connection's settings are encrypted here, under a passphrase from the environment or a key file."""

import base64
import hashlib
import os
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import platformdirs

from ddbmigrate.connectors.disk import sync
from ddbmigrate.mappings.errors import StateError

KEY_VARIABLE = "DDBMIGRATE_VOLUME_KEY"


class Sealed(msgspec.Struct, frozen=True):
    by_variable: bool
    salt: bytes
    token: str


def key_file() -> Path:
    return platformdirs.user_config_path("ddbmigrate") / "volume.key"


def seal(settings: Mapping[str, str]) -> Sealed:
    """Encrypt settings. The caller holds the catalogue's lock, so that two runs cannot make two key files."""
    by_variable, salt = bool(os.environ.get(KEY_VARIABLE)), secrets.token_bytes(16)
    if not by_variable and not (path := key_file()).exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            file.write(secrets.token_urlsafe(32))
        sync(path)
    cipher = _cipher(by_variable, salt, None)
    return Sealed(by_variable, salt, cipher.encrypt(msgspec.json.encode(settings)).decode())


def unseal(sealed: Sealed, where: str) -> dict[str, str]:
    from cryptography.fernet import InvalidToken

    try:
        return msgspec.json.decode(_cipher(sealed.by_variable, sealed.salt, where).decrypt(sealed.token))
    except InvalidToken:
        raise _locked(sealed.by_variable, "is not the one that the keys were stored under", where) from None


def _cipher(by_variable: bool, salt: bytes, where: str | None) -> Any:
    from cryptography.fernet import Fernet

    secret = os.fsencode(os.environ.get(KEY_VARIABLE, "")) if by_variable else _read_key_file()
    if not secret:
        raise _locked(by_variable, "is missing or empty", where)
    return Fernet(base64.urlsafe_b64encode(hashlib.scrypt(secret, salt=salt, n=1 << 14, r=8, p=1, dklen=32)))


def _read_key_file() -> bytes:
    if not (path := key_file()).exists():
        return b""
    if os.name == "posix" and path.stat().st_mode & 0o077:
        raise StateError("other users can reach this key file", str(path), f"Run: chmod 600 {path}")
    return path.read_bytes().strip()


def _locked(by_variable: bool, problem: str, where: str | None) -> StateError:
    key = f"the passphrase in {KEY_VARIABLE}" if by_variable else f"the key file {key_file()}"
    return StateError(f"{key} {problem}", where, "Restore it, or DROP the connection and create it again.")
