"""A container's health check: exits 0 when the server that its environment describes is ready."""

import os
import ssl
import sys
from http.client import HTTPConnection, HTTPException, HTTPSConnection

_TIMEOUT_SECONDS = 4


def main() -> None:
    host, port = os.environ.get("RIMBA_HOST", "127.0.0.1"), int(os.environ.get("RIMBA_PORT", "8000"))
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    connection = HTTPConnection(host, port, timeout=_TIMEOUT_SECONDS)
    if os.environ.get("RIMBA_TLS_CERT"):
        # The certificate names the public host, not this address, and nothing secret is sent.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        connection = HTTPSConnection(host, port, timeout=_TIMEOUT_SECONDS, context=context)
    try:
        connection.request("GET", "/v2/health/ready")
        response = connection.getresponse()
        if response.status != 200:
            sys.exit(response.read().decode())
    except (OSError, HTTPException) as error:
        sys.exit(f"no answer from {host}:{port} ({error})")


if __name__ == "__main__":
    main()
