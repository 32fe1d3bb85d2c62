"""Logs: one JSON object a line, on standard error.

An error's own message may quote a feature's value, so only its type and its frames are logged.
"""

import json
import logging
import sys
import traceback
from datetime import UTC, datetime

_logger = logging.getLogger("rimba")


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "pid": record.process,
            "event": "notice",
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info and (error := record.exc_info[1]):
            frames = traceback.extract_tb(error.__traceback__)
            entry["exception"] = type(error).__name__
            entry["frames"] = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
        return json.dumps(entry, ensure_ascii=False)


def start_logging() -> None:
    """Send our records, and every library's warnings, to standard error as JSON."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    _logger.setLevel(logging.INFO)


def log(
    level: int, event: str, message: str, error: BaseException | None = None, /, **fields: object
) -> None:
    _logger.log(level, "%s", message, exc_info=error, extra={"fields": {"event": event, **fields}})
