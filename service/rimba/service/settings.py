"""What an operator can choose. docs/serving.md is the reference."""

from pathlib import Path

import msgspec

MEGABYTE = 1 << 20


class Limits(msgspec.Struct, frozen=True, kw_only=True):
    """What one worker accepts."""

    max_body_mb: float = 128
    max_rows: int = 250_000
    max_values: int = 16_000_000
    max_nesting: int = 32
    read_seconds: float = 30
    max_queue: int = 1024
    max_queue_mb: float = 512

    @property
    def max_body_bytes(self) -> int:
        return int(self.max_body_mb * MEGABYTE)


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    models: Path = Path("models")
    host: str = "127.0.0.1"
    port: int = 8000
    workers: int | None = None
    """None for the CPUs that the process may use."""
    limits: Limits = Limits()
    cache_mb: float = 1024
    drain_seconds: int = 1
    shutdown_seconds: int = 20
    drift_window: float = 3600
    api_key: str | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    log_requests: bool = False

    def to_json(self) -> bytes:
        return msgspec.json.encode(self, enc_hook=str)

    @classmethod
    def from_json(cls, text: bytes) -> Settings:
        return msgspec.json.decode(text, type=cls, dec_hook=lambda kind, value: kind(value))
