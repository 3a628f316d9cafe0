"""A lane's store on disk, and the thread that keeps it.

An event goes from the intake to the disk, and only then is it ready. While the sink keeps up, the
same entries go straight on; once it falls behind, they are read back as there is room in memory.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from enum import Enum, auto
from itertools import islice
from math import inf
from pathlib import Path
from time import monotonic, sleep

from aioopenfeature._concurrency.durations import DISK_POLL, GATHER, IDLE_SPOOL
from aioopenfeature._concurrency.signal import Doorbell
from aioopenfeature._contracts.delivery import Delivery
from aioopenfeature._delivery.counting.ledger import Ledger
from aioopenfeature._delivery.entries import Entry
from aioopenfeature._delivery.spool.buffers import SpoolBuffers
from aioopenfeature._delivery.spool.files import Chunk, SpoolFiles
from aioopenfeature._delivery.spool.records import pack
from aioopenfeature._delivery.spool.survey import check_directory
from aioopenfeature._delivery.store import by_number
from aioopenfeature._wire.encoding import UnsentError, encode_lines
from aioopenfeature._wire.failures import describe, jitter

_CHUNK = 500


class _Order(Enum):
    """What the thread has been asked to do."""

    #: Write what comes, and no more: no loop is sending.
    WRITE = auto()
    SERVE = auto()
    CLOSE = auto()


class SpoolStore(SpoolBuffers):
    """The lane's lock guards every field here, and only the thread touches the files.

    It reports to the ledger, and calls `on_change` when more is ready or there is more room. That
    is told whether the store is too full for a batch to wait for more events.
    """

    directory: Path

    def __init__(
        self,
        settings: Delivery,
        ledger: Ledger,
        lock: threading.RLock,
        on_change: Callable[[bool], None],
    ) -> None:
        super().__init__(settings, ledger, lock)
        self.directory = Path(settings.spool or "").expanduser().absolute()
        self._settings = settings
        self._on_change = on_change
        self._files = SpoolFiles(self.directory, ledger.label, settings.spool_max_bytes, self._lost)
        #: The pending events whose files were let go at the last close.
        self._left_on_disk = 0
        #: How often it has been opened, how often the backlog was found, and the newest was read.
        self._opens = self._scans = self._newest_loaded = self._newest_passed = 0
        #: A chunk from past a refused backlog, whether it was the newest, and what was newest then.
        self._sample: Chunk | None = None
        self._was_newest, self._sampled_through = False, 0
        self._order = _Order.WRITE
        #: A close writes the events up to this number, and then sets this.
        self._close_through, self._has_closed = 0, threading.Event()
        self._thread: threading.Thread | None = None
        self._hurry = Doorbell()
        #: How often it has been hurried, and the last of those after which it checked its files.
        self._hurries = self._checked = 0
        #: Whether the last write found no room, so that only the sink can make progress.
        self._is_blocked = False
        self._step_began = inf

    # From the lane, in any thread.

    def append(self, entry: Entry) -> bool:
        if (has_room := super().append(entry)) and self._thread is None:
            self._start()
        return has_room

    def _start(self) -> None:
        name = f"aioopenfeature-spool-{self._ledger.label}"
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        try:
            self._thread.start()
        except RuntimeError:  # The interpreter is exiting, or out of threads.
            self._thread = None

    def open(self) -> None:
        with self._lock:
            self._order, self._opens = _Order.SERVE, self._opens + 1
            if self._thread is None:
                self._start()
            self.hurry()

    def pause(self) -> None:
        with self._lock:
            self._order = _Order.WRITE
            self.hurry()

    def close(self) -> None:
        with self._lock:
            if self._thread is None and self._intake:
                self._start()
            if self._thread is not None:
                self._order, self._close_through = _Order.CLOSE, self._ledger.last_number
                self._has_closed.clear()
                self.hurry()

    def look_again(self) -> None:
        with self._lock:
            if self._order is _Order.SERVE:
                self.open()

    def join(self, timeout: float) -> None:
        if self.is_closing:
            self._has_closed.wait(timeout)

    def hurry(self) -> int:
        self._hurries = check = self._hurries + 1
        self._hurry.ring()
        self._bell.ring()
        return check

    def disown(self) -> int:
        with self._lock:
            count, self._left_on_disk = self._left_on_disk, 0
            self.pending -= count
            self._ledger.adopt(-count, 0)
            return count

    @property
    def is_loading(self) -> bool:
        return self._scans < self._opens and self._order is _Order.SERVE and not self.is_closed

    @property
    def is_closing(self) -> bool:
        return self._order is _Order.CLOSE

    @property
    def is_closed(self) -> bool:
        return self._thread is None

    @property
    def is_writing(self) -> bool:
        is_hung = monotonic() > self._step_began + DISK_POLL
        return not (self.is_closed or self._files.is_failing or self._is_blocked or is_hung)

    def is_saved_through(self, number: int, check: int) -> bool | None:
        oldest = self._writing or self._intake
        if oldest and oldest[0].number <= number:
            return False if self._files.is_failing or self.is_closed else None
        if self._checked < check and not self.is_closed:
            return None
        return not self._memory_only and (self._files.is_intact or not self.pending)

    # In the thread.

    def _run(self) -> None:
        next_scan, busy_at = 0.0, monotonic()
        while True:
            try:
                has_rung = self._bell.wait(DISK_POLL)
                if has_rung:
                    self._hurry.wait(GATHER)
                    busy_at = monotonic()
                with self._lock:
                    if self._order is _Order.WRITE and monotonic() > busy_at + IDLE_SPOOL:
                        self.close()
                self._hurry.answer()
                self._bell.answer()
                order, through = self._order, self._close_through
                if order is _Order.SERVE and (self.is_loading or monotonic() >= next_scan):
                    self._scan()
                    next_scan = monotonic() + DISK_POLL
                if order is _Order.CLOSE:  # This is the last chance for what is only in memory.
                    self._files.stop_resting()
                while self._step():
                    pass
                with self._files.guard.lock:
                    if not has_rung:
                        self._files.trim()
                    if order is _Order.CLOSE and self._close(through):
                        return
            except Exception as error:  # Our own fault, which must not end the thread.
                self._ledger.throttle.warn("spool", "%s: %s", self._ledger.label, describe(error))
                self._bell.ring()
                sleep(DISK_POLL)

    def _scan(self) -> None:
        opens = self._opens
        if self._scans < opens:
            self.error = check_directory(self.directory)
        if self.error is None:
            with self._files.guard.lock:
                self._files.scan(self._enrol)
        self.disown()  # What was left on disk and is not back has gone to another process.
        self._scans = opens
        self.changed.notify()

    def _enrol(self, events: int, span: int, created: float) -> int:
        with self._lock:
            counted = min(events, self._left_on_disk)
            self._left_on_disk -= counted
            since = self._ledger.pending_since if self.pending else created
            self._ledger.pending_since = min(since, created)
            self.pending += events - counted
            first = self._ledger.adopt(events - counted, span)
            if counted:  # They have new numbers, by which no watch knows them.
                self._ledger.end_watches()
            self._on_change(True)
            return first

    def _step(self) -> bool:
        """Do a little of each job, and say whether there is more to do at once."""
        files, self._step_began = self._files, monotonic()
        with self._lock:
            settled, self._settled = self._settled, []
            refusals, self._refusals = self._refusals, {}
            check = self._hurries
        with files.guard.lock:
            # If they cannot be set aside they stay in their chunks, for the next start to try.
            if refusals and files.set_aside(refusals):
                settled += (entry.number for entries in refusals.values() for entry in entries)
            files.forget(settled)
            files.sweep()
            if check > self._checked:
                files.check()
            has_more = self._save_memory_only() | self._write() | self._refill()
        with self._lock:
            self._note_safe(settled)
            self._checked, self._step_began = check, inf
            self._on_change(self._is_blocked or self._loaded_bytes >= self._share)
        self.changed.notify()
        self._ledger.report()
        return has_more

    def _write(self) -> bool:
        with self._lock:
            entries, size = self._writing, 0
            while self._intake and len(entries) < _CHUNK and size < self._files.commit_bytes * 4:
                entries.append(self._intake.popleft())
                size += entries[-1].size
        try:
            place = self._bypass if self._files.is_failing else self._save
            self._is_blocked = bool(entries) and not place()
        finally:
            self._put_back(keep=0)
        if self._is_blocked or not self._intake:
            return False
        # A trickle goes back to gathering, so that it does not cost a commit for each event.
        self._bell.ring()
        with self._lock:
            if self.is_closing:
                return bool(self._intake) and self._intake[0].number <= self._close_through
            return len(self._intake) >= _CHUNK or self.fullness > 0.1

    def _save(self) -> bool:
        """Find a place for some of `_writing`, or say that there is none for now."""
        files, entries, policy = self._files, self._writing, self._settings.overflow
        self._fail_oversized()
        if not entries:
            return True
        data = pack(entries)
        while len(data) > min(files.commit_bytes, max(files.room(len(data)), 4096)) and entries[1:]:
            if not (policy == "drop_oldest" and len(data) <= files.commit_bytes and self._evict()):
                self._put_back(keep=len(entries) // 2)
                data = pack(entries)
        while len(data) > files.room(len(data)) and (files.loaded or files.has_unread):
            if self._newest_passed < self._newest_wanted:
                # The sink may be refusing all that fills the spool, so a probe needs a new event.
                self._newest_passed = self._newest_wanted
                self._put_back(keep=1)
                return self._bypass()
            if policy == "wait":
                return False
            if policy == "drop_newest" or not self._evict():
                with self._lock:
                    entries += self._intake
                    self._intake.clear()
                    self._lose(entries[:], "dropped", "the spool is full")
                return False
        is_served = self._order is _Order.SERVE
        is_direct = is_served and self._has_room_in_memory() and not files.has_unread
        if files.save(entries, data, keep_loaded=is_direct):
            with self._lock:
                self._leave_intake(entries, is_saved=True)
                self._make_ready(entries if is_direct else [])
                entries.clear()
        return True

    def _fail_oversized(self) -> None:
        limit = self._settings.max_event_bytes
        # Escapes can make text six times as long as its estimate, and no more.
        for entry in [entry for entry in self._writing if entry.size > limit // 6]:
            try:
                encode_lines([entry.event], limit)
            except UnsentError as error:
                self._lose([entry], "failed", str(error))

    def _evict(self) -> bool:
        """Delete the oldest chunk. Those of its events that a worker has stay with that worker."""
        files = self._files
        if not files.loaded:
            self._make_ready(files.load())
        oldest = next((set(chunk.unsettled) for chunk in files.loaded.values()), set[int]())
        with self._lock:
            if dropped := self._remove_ready(oldest):
                self.pending -= len(dropped)
                self._ledger.lose(dropped, "dropped", "the spool is full")
            self._on_change(True)  # The rest must not wait to fill a batch, and be evicted too.
        files.forget(oldest)
        files.sweep()
        return bool(oldest) and not files.is_failing

    def _save_memory_only(self) -> bool:
        """The disk is back: write what passed it by."""
        if not self._memory_only or self._files.is_failing:
            return False
        with self._lock:
            entries = sorted(
                islice(filter(None, self._memory_only.values()), _CHUNK), key=by_number
            )
        if not entries or len(data := pack(entries)) > self._files.room(len(data)):
            return False
        if is_saved := self._files.save(entries, data, keep_loaded=True):
            with self._lock:
                self._note_safe(map(by_number, entries))
        return is_saved

    def _refill(self) -> bool:
        if self._order is _Order.SERVE and self._has_room_in_memory():
            return self._make_ready(self._files.load())
        is_wanted = self._newest_loaded < self._newest_wanted and not self.is_closing
        if is_wanted and self._unload_sample():
            self._newest_loaded, last = self._newest_wanted, self._ledger.last_number
            # New events are the likeliest to be good, but any stretch of the backlog may be.
            is_newest = self._sampled_through < last and not self._was_newest
            self._was_newest = is_newest
            if is_newest:
                self._sampled_through = last
            if self._make_ready(entries := self._files.load(1 if is_newest else jitter() * 2 - 1)):
                self._sample = self._files.loaded[entries[0].number]
        return False

    def _unload_sample(self) -> bool:
        """Make room for another chunk from past a refused backlog, unless a probe has this one."""
        if (sample := self._sample) is None or len(sample.unsettled) < sample.count:
            return True
        with self._lock:
            if sum(entry.number in sample.unsettled for entry in self.ready) < sample.count:
                return False
            self._remove_ready(sample.unsettled)
        self._files.unload(sample)
        self._sample = None
        return True

    def _close(self, through: int) -> bool:
        """Let go of the files, and say whether the thread is done. Later events need it still."""
        with self._lock:
            if (
                not self.is_closing
                or self._close_through > through
                or self._settled
                or self._refusals
            ):
                self.hurry()
                return False
            self._remove_ready(self._files.loaded)
            self._memory_only = {entry.number: entry for entry in self.ready}
            self._left_on_disk, self._sample = self.pending - self.unsaved, None
            self._ledger.end_watches()
        self._files.close()
        with self._lock:
            if self.is_closing and self._close_through == through:
                self._order = _Order.WRITE
                self._has_closed.set()
            is_late = self._intake and self._intake[-1].number > through
            if is_done := self._order is _Order.WRITE and not is_late:
                self._thread = None
            else:
                self._scans = min(self._scans, self._opens - 1)
                self.hurry()
        self.changed.notify()
        return is_done
