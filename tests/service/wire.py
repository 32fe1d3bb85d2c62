"""HTTP on a bare socket, for tests that choose what arrives together."""

import http.client
import socket


def connect(server, data=b""):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=60)
    connection.sendall(data)
    return connection


def head(path, length, *more):
    return "\r\n".join(
        [f"POST {path} HTTP/1.1", "Host: x", f"Content-Length: {length}", *more, "\r\n"]
    ).encode()


def post(path, body, *more):
    return head(path, len(body), *more) + body


def next_reply(connection):
    """Its status, headers and body. It reads no further, since another reply may follow."""
    with connection.makefile("rb", buffering=0) as stream:
        status = int(stream.readline().split()[1])
        headers, body = http.client.parse_headers(stream), b""
        while lacking := int(headers["content-length"]) - len(body):
            piece = stream.read(lacking)
            assert piece, "the reply was cut short"
            body += piece
    return status, headers, body
