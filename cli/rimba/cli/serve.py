"""`rimba serve`. Every option is also an environment variable, `RIMBA_<OPTION>`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from rimba.service.settings import Limits, Settings

_DEFAULT, _LIMITS = Settings(), Limits()


def _option(name: str, panel: str, text: str, **checks: Any) -> Any:
    variable = f"RIMBA_{name.replace('-', '_').upper()}"
    return typer.Option(f"--{name}", envvar=variable, help=text, rich_help_panel=panel, **checks)


def _limit(name: str, text: str, least: float = 1) -> Any:
    return _option(name, "Limits, for each worker", text, min=least)


def serve(
    models: Annotated[
        Path, typer.Argument(metavar="[DIR]", envvar=["RIMBA_MODELS", "RIMBA_DIR"], help="The model folder.")
    ] = _DEFAULT.models,
    host: Annotated[str, _option("host", "Server", "The address; 0.0.0.0 for all.")] = _DEFAULT.host,
    port: Annotated[int, _option("port", "Server", "0 takes a free one.", min=0, max=65535)] = _DEFAULT.port,
    workers: Annotated[
        int | None, _option("workers", "Server", "Processes.", min=1, show_default="the CPUs available")
    ] = None,
    drain_seconds: Annotated[
        int, _option("drain-seconds", "Server", "After SIGTERM, serve this long while not ready.", min=0)
    ] = _DEFAULT.drain_seconds,
    shutdown_seconds: Annotated[
        int, _option("shutdown-seconds", "Server", "Then wait this long for requests in flight.", min=0)
    ] = _DEFAULT.shutdown_seconds,
    drift_window: Annotated[
        float, _option("drift-window", "Server", "The seconds of traffic that drift covers.", min=1)
    ] = _DEFAULT.drift_window,
    log_requests: Annotated[bool, _option("log-requests", "Server", "Log a line for every request.")] = False,
    api_key: Annotated[
        str | None, _option("api-key", "Security", "Guard all but health. The variable keeps it out of `ps`.")
    ] = None,
    tls_cert: Annotated[
        Path | None, _option("tls-cert", "Security", "Serve HTTPS with this PEM file.")
    ] = None,
    tls_key: Annotated[Path | None, _option("tls-key", "Security", "The certificate's private key.")] = None,
    max_body_mb: Annotated[
        float, _limit("max-body-mb", "A body, as sent and inflated.", 0.001)
    ] = _LIMITS.max_body_mb,
    max_rows: Annotated[int, _limit("max-rows", "Rows in a request.")] = _LIMITS.max_rows,
    max_values: Annotated[int, _limit("max-values", "Values in a request or reply.")] = _LIMITS.max_values,
    max_nesting: Annotated[int, _limit("max-nesting", "Levels of JSON.", 5)] = _LIMITS.max_nesting,
    read_seconds: Annotated[
        float, _limit("read-seconds", "The time that a request has to arrive.", 0.1)
    ] = _LIMITS.read_seconds,
    max_queue: Annotated[int, _limit("max-queue", "Requests waiting, of each size.")] = _LIMITS.max_queue,
    max_queue_mb: Annotated[float, _limit("max-queue-mb", "Bodies held at once.", 0)] = _LIMITS.max_queue_mb,
    cache_mb: Annotated[
        float, _limit("cache-mb", "Memory for versions that aren't live.", 0)
    ] = _DEFAULT.cache_mb,
) -> None:
    """Serve every model in a folder over HTTP, and pick up new versions as they appear."""
    from rimba.service import supervisor

    limits = Limits(
        max_body_mb=max_body_mb,
        max_rows=max_rows,
        max_values=max_values,
        max_nesting=max_nesting,
        read_seconds=read_seconds,
        max_queue=max_queue,
        max_queue_mb=max_queue_mb,
    )
    settings = Settings(
        models=models,
        host=host,
        port=port,
        workers=workers,
        limits=limits,
        cache_mb=cache_mb,
        drain_seconds=drain_seconds,
        shutdown_seconds=shutdown_seconds,
        drift_window=drift_window,
        api_key=api_key,
        tls_cert=tls_cert,
        tls_key=tls_key,
        log_requests=log_requests,
    )
    supervisor.serve(settings)
