"""A worker process, as the supervisor starts it: `python -m rimba.service.worker LISTENER METRICS_FOLDER`."""

import contextlib
import os
import resource
import signal
import socket
import sys
from pathlib import Path


def _main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C during the imports leaves no traceback

    import uvloop

    from rimba.service.logs import start_logging
    from rimba.service.server import Server
    from rimba.service.settings import Settings

    start_logging()
    with contextlib.suppress(ValueError, OSError):  # the usual 1,024 open files are too few connections
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    listener, supervisor = socket.socket(fileno=int(sys.argv[1])), socket.socket(fileno=os.dup(0))
    server = Server(Settings.from_json(sys.stdin.buffer.readline()), Path(sys.argv[2]))
    uvloop.new_event_loop().run_until_complete(server.work(listener, supervisor))
    os._exit(0)  # past the deadline, a thread may still be scoring for a caller who has been let go


if __name__ == "__main__":
    _main()
