"""Loading model files off the event loop, remembering failures, and keeping older versions within a bound."""

import asyncio
import ctypes
import logging
import time
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from rimba.runtime.errors import RimbaError
from rimba.service.listing import ModelFile
from rimba.service.logs import log
from rimba.service.monitoring.monitor import Monitor
from rimba.service.served import Served
from rimba.service.settings import MEGABYTE, Settings

_RETRY_SECONDS = 60
"""An unchanged file is tried again after this long, in case the disk or the memory was at fault."""
_MEMORY_PER_FILE_BYTE, _MEMORY_PER_MODEL = 8, MEGABYTE
"""An estimate, for the session and the trees read back."""


class _Failure(NamedTuple):
    message: str
    when: float


class Loader:
    """Used from the event loop alone."""

    def __init__(self, settings: Settings, monitor: Monitor) -> None:
        self._settings, self._monitor = settings, monitor
        self._threads = ThreadPoolExecutor(2, "rimba-loader")
        self._failures: dict[ModelFile, _Failure] = {}
        self._older: OrderedDict[ModelFile, Served] = OrderedDict()
        """Least recently used first."""
        self._one_older_at_a_time = asyncio.Lock()

    def failure(self, file: ModelFile) -> str | None:
        """Why the file didn't load."""
        return self._failures[file].message if file in self._failures else None

    def worth_trying(self, file: ModelFile) -> bool:
        return file not in self._failures or time.monotonic() > self._failures[file].when + _RETRY_SECONDS

    async def load(self, file: ModelFile) -> Served | None:
        """None if it fails, which is logged and counted once for each state of the file."""
        if file in self._older:
            return self._older.pop(file)
        try:
            loop = asyncio.get_running_loop()
            served = await loop.run_in_executor(self._threads, Served, file.path, self._settings.limits)
        except Exception as error:
            self._note_failure(file, error)
            return None
        self._failures.pop(file, None)
        self._monitor.loaded(file.name, served.load_seconds)
        return served

    async def older(self, file: ModelFile) -> Served | None:
        """A version that isn't live, loaded on demand. One larger than the whole bound is kept alone."""
        if file not in self._older:
            async with self._one_older_at_a_time:
                if file not in self._older:
                    if not self.worth_trying(file):
                        return None
                    self._make_room(file)
                    if (served := await self.load(file)) is None:
                        return None
                    self._older[file] = served
                    _log_change("model_loaded", "is loaded on demand", file)
        self._older.move_to_end(file)
        return self._older[file]

    def keep_only(self, files: set[ModelFile]) -> None:
        """Forget the files that have changed or gone."""
        for known in (self._failures, self._older):
            for file in known.keys() - files:
                del known[file]

    def give_back_memory(self) -> None:
        """Soon, when a dropped model's last requests are done. glibc otherwise keeps what is freed."""
        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
            asyncio.get_running_loop().call_later(0.25, self._threads.submit, trim, 0)

    def _make_room(self, wanted: ModelFile) -> None:
        while (
            self._older and sum(map(_memory_of, [*self._older, wanted])) > self._settings.cache_mb * MEGABYTE
        ):
            _log_change("model_unloaded", "is unloaded to make room", self._older.popitem(last=False)[0])
        self.give_back_memory()

    def _note_failure(self, file: ModelFile, error: Exception) -> None:
        expected = isinstance(error, RimbaError)
        message = str(error) if expected else f"{file.path} can't be loaded: {type(error).__name__}"
        if file not in self._failures:
            self._monitor.load_failed(file.name)
            fields = {"model": file.name, "version": file.number}
            log(logging.ERROR, "load_failed", message, None if expected else error, **fields)
        # Callers see this, so it doesn't say where the folder is.
        public = message.replace(str(file.path), f"version {file.number}")
        self._failures[file] = _Failure(public, time.monotonic())


def _memory_of(file: ModelFile) -> int:
    return _MEMORY_PER_MODEL + _MEMORY_PER_FILE_BYTE * file.n_bytes


def _log_change(event: str, what: str, file: ModelFile) -> None:
    log(
        logging.INFO, event, f"{file.name} version {file.number} {what}", model=file.name, version=file.number
    )
