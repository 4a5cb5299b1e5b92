"""The API key. Only its digest is passed around, so that no config or log can hold it."""

import hashlib
import hmac
import ipaddress
import os
import re

from starlette.datastructures import Headers

from ad_ray.errors import UserError

VARIABLE = "AD_RAY_API_KEY"


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.strip().encode()).digest()


def key_from_environment() -> bytes | None:
    """Return the digest of the API key in the environment, or None if there is no key."""
    if not (key := os.environ.get(VARIABLE, "").strip()):
        return None
    if not re.fullmatch(r"[ -~]+", key):
        raise UserError(f"{VARIABLE} may hold only ASCII characters, as it is sent in a header.")
    return _digest(key)


def is_loopback(host: str | None) -> bool:
    """Tell whether only this machine can reach `host`."""
    try:
        return ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return host == "localhost"


def require_key_beyond_loopback(host: str | None, key: bytes | None) -> None:
    """Refuse to listen without a key where other machines could connect."""
    if not (is_loopback(host) or key):
        raise UserError(
            f"Other machines could reach {host}, so it needs an API key. Set {VARIABLE} to a "
            "long secret, such as the output of `openssl rand -hex 32`."
        )


def presents(headers: Headers, key: bytes) -> bool:
    """Tell whether a request's headers hold the API key whose digest is `key`."""
    scheme, _, token = headers.get("authorization", "").partition(" ")
    offered = token if scheme.lower() == "bearer" else headers.get("x-api-key", "")
    return hmac.compare_digest(_digest(offered), key)
