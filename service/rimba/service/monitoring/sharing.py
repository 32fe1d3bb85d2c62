"""The folder through which a server's workers share their metrics. A supervisor needs only this."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rimba.runtime.errors import RimbaError


@contextmanager
def shared_folder() -> Iterator[Path]:
    """A private folder for one server's workers, removed afterwards."""
    try:
        temporary = tempfile.TemporaryDirectory(prefix="rimba-metrics-", ignore_cleanup_errors=True)
    except OSError:
        raise RimbaError(
            "the metrics need a temporary folder, and none can be written; "
            "mount one at /tmp, or name one in TMPDIR"
        ) from None
    with temporary as name:
        descriptor = os.open(name, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH)  # systemd-tmpfiles spares a locked folder, however old
            yield Path(name)
        finally:
            os.close(descriptor)
