"""Which version of each name answers, kept in step with the model folder."""

import asyncio
import difflib
import logging
from contextlib import suppress

from rimba.runtime.errors import NotFoundError, quoted
from rimba.runtime.folder import is_name
from rimba.service.listing import Entry, ModelFile, list_names, list_versions, still_holds
from rimba.service.loader import Loader
from rimba.service.logs import log
from rimba.service.monitoring.monitor import Monitor
from rimba.service.refusals import NotReadyError
from rimba.service.served import Served
from rimba.service.settings import Settings

POLL_SECONDS = 0.5
"""Polling works on network and container mounts, where change events don't arrive."""


class Catalog:
    """Used from the event loop alone. A request keeps the model that it began with."""

    def __init__(self, settings: Settings, monitor: Monitor) -> None:
        self.live: dict[str, Served] = {}
        self.listing: dict[str, list[Entry]] = {}
        self.loader = Loader(settings, monitor)
        self.started = asyncio.Event()
        """Set when every name found at the start has been tried."""
        self._folder, self._monitor = settings.models, monitor
        self._live_files: dict[str, ModelFile] = {}
        self._swaps: dict[str, asyncio.Task[None]] = {}
        self._looking = asyncio.Lock()
        self._unreadable: set[str] = set()

    async def watch(self) -> None:
        await self._poll()
        await asyncio.gather(*self._swaps.values())
        if not self.live:
            log(logging.WARNING, "not_ready", f"{self._folder}: {self.why_not_ready()}")
        self.started.set()
        while True:
            await asyncio.sleep(POLL_SECONDS)
            try:
                await self._poll()
            except Exception as error:
                log(logging.ERROR, "watch_failed", "the model folder couldn't be checked", error)

    def why_not_ready(self) -> str:
        if self._swaps:
            return "the models are still loading"
        if self.listing:
            return "no model can answer: every version is held or can't be loaded; see GET /v1/models"
        return "the model folder has no models; run `rimba train DATA --target COLUMN`, and it is picked up"

    def if_live(self, name: str, version: str | None) -> Served | None:
        served = self.live.get(name)
        return served if served and version in (None, served.version) else None

    async def get(self, name: str, version: str | None = None) -> Served:
        """A name's live version, or the one asked for."""
        if served := self.if_live(name, version):
            return served
        file = self._file(name, version)
        if file is None or self.loader.failure(file):
            await self.look(name)  # another worker may already have answered for it
            file = self._file(name, version)
        if name in self._swaps and (version is None or file == self._wanted(name)):
            await asyncio.shield(self._swaps[name])
        if served := self.if_live(name, version):
            return served
        if file and (served := await self.loader.older(file)):
            return served
        raise self._absence(name, version, file)

    def _file(self, name: str, version: str | None) -> ModelFile | None:
        return next((file for file, _ in self.listing.get(name, ()) if str(file.number) == version), None)

    def _absence(self, name: str, version: str | None, file: ModelFile | None) -> Exception:
        if not self.listing:
            return NotReadyError(self.why_not_ready())
        if name not in self.listing:
            known = {each.casefold(): each for each in self.listing}
            near = difflib.get_close_matches(name.casefold()[:200], known, n=1)
            remedy = f"did you mean {known[near[0]]!r}?" if near else "GET /v1/models lists them"
            return NotFoundError(f"there is no model {quoted(name)}; {remedy}")
        if version is not None and file is None:
            return NotFoundError(f"{name} has no version {quoted(version)}; GET /v1/models lists them")
        files = [file] if file else [entry.file for entry in self.listing[name] if not entry.held]
        if not files:
            return NotReadyError(
                f"every version of {name} is held; call one by number, or `rimba promote` it"
            )
        return NotReadyError(f"{name}: {self.loader.failure(files[0]) or 'it is still loading'}")

    async def look(self, name: str) -> None:
        """Read one name's folder now, in full. The name may be a caller's text."""
        if is_name(name):
            async with self._looking:
                with suppress(OSError):
                    if entries := await asyncio.to_thread(list_versions, self._folder, name):
                        self._update({name: entries})

    async def _poll(self) -> None:
        async with self._looking:
            live = {name: file.number for name, file in self._live_files.items()}
            self._update(await asyncio.to_thread(self._changes, dict(self.listing), live))

    def _changes(self, known: dict[str, list[Entry]], live: dict[str, int]) -> dict[str, list[Entry]]:
        """The versions of each name that may have changed. What can't be read goes on serving as it was."""
        found, errors = {}, {}
        try:
            names = sorted({*known, *list_names(self._folder)})
        except OSError as error:
            names, errors[""] = [], error
        for name in names:
            try:
                if name not in known or not still_holds(self._folder / name, known[name], live.get(name, 0)):
                    found[name] = list_versions(self._folder, name)
            except OSError as error:
                errors[name] = error
        for name in errors.keys() - self._unreadable:
            message = f"{self._folder / name} can't be read ({errors[name].strerror}); what is loaded stays"
            log(logging.ERROR, "folder_unreadable", message)
        self._unreadable = set(errors)
        return found

    def _update(self, found: dict[str, list[Entry]]) -> None:
        """Take in what was read, and start whatever swaps it calls for."""
        if any(entries != self.listing.get(name, []) for name, entries in found.items()):
            self.listing = {name: entries for name, entries in (self.listing | found).items() if entries}
            self.loader.keep_only({file for entries in self.listing.values() for file, _ in entries})
        for name in {*self.listing, *self.live} - self._swaps.keys():
            if self._wanted(name) != self._live_files.get(name):
                self._swaps[name] = asyncio.create_task(self._swap(name))

    def _wanted(self, name: str) -> ModelFile | None:
        """The highest version that isn't held and may load."""
        current = self._live_files.get(name)
        for file, held in self.listing.get(name, ()):
            if not held and self.loader.worth_trying(file):
                return file
            if not held and current and current.number == file.number:
                return current  # its file was damaged after it was loaded
        return None

    async def _swap(self, name: str) -> None:
        try:
            while (file := self._wanted(name)) != self._live_files.get(name):
                served = await self.loader.load(file) if file else None
                if served and name in self.live and self.live[name].has_given_details:
                    await asyncio.to_thread(served.warm_details)
                if file is None or (served and file == self._wanted(name)):
                    await asyncio.to_thread(self._monitor.live, name, served.model if served else None)
                    self._set_live(name, file, served)
        finally:
            del self._swaps[name]
            self.loader.give_back_memory()

    def _set_live(self, name: str, file: ModelFile | None, served: Served | None) -> None:
        previous = self._live_files.get(name)
        fields = {"model": name, "previous": previous.number if previous else None}
        if file and served:
            self.live[name], self._live_files[name] = served, file
            message, seconds = f"{name} version {file.number} is live", round(served.load_seconds, 3)
            log(logging.INFO, "model_live", message, **fields, version=file.number, seconds=seconds)
        else:
            del self.live[name], self._live_files[name]
            log(logging.WARNING, "model_gone", f"{name} has no version that can be live", **fields)
