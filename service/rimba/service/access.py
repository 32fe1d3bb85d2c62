"""The optional API key."""

import base64
import hashlib
import hmac


class Key:
    def __init__(self, key: str) -> None:
        self._digest = hashlib.sha256(key.encode()).digest()

    def is_in(self, headers: dict[bytes, bytes]) -> bool:
        """Digests are compared, so the time taken shows neither the key nor its length."""
        return any(
            hmac.compare_digest(hashlib.sha256(offered).digest(), self._digest)
            for offered in (_credential(headers.get(b"authorization", b"")), headers.get(b"x-api-key", b""))
        )


def _credential(authorization: bytes) -> bytes:
    """A bearer token, or the password of Basic authentication, which is what a browser can send."""
    scheme, _, value = authorization.partition(b" ")
    if scheme.lower() == b"basic":
        try:
            return base64.b64decode(value).partition(b":")[2]
        except ValueError:
            return b""
    return value.strip() if scheme.lower() == b"bearer" else b""
