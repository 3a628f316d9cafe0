"""The thread that moves a spool's events between its `SpoolStore` and its files."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from enum import Enum, auto
from pathlib import Path
from time import monotonic

from aioopenfeature._concurrency.durations import DISK_POLL, GATHER, IDLE_SPOOL
from aioopenfeature._concurrency.native import Doorbell, Latch, sleep, try_to_start_thread
from aioopenfeature._concurrency.signal import Signal
from aioopenfeature._contracts.delivery import Delivery
from aioopenfeature._delivery.counting.ledger import Ledger
from aioopenfeature._delivery.entries import Entry, number_of
from aioopenfeature._delivery.spool.file import PAGE_BYTES
from aioopenfeature._delivery.spool.files import SpoolFiles
from aioopenfeature._delivery.spool.records import pack
from aioopenfeature._delivery.spool.request import Request
from aioopenfeature._delivery.spool.sampler import BacklogSampler
from aioopenfeature._delivery.spool.store import SpoolStore
from aioopenfeature._delivery.spool.survey import check_directory
from aioopenfeature._wire.encoding import UnsentError, encode_lines
from aioopenfeature._wire.failures import describe

#: The most events in one chunk, which is one row and one commit.
_CHUNK_EVENTS = 500
#: An event's estimated size in memory is about this many times the size of its record.
_ESTIMATE_PER_RECORD_BYTE = 4
#: Escapes can make an event's JSON this many times its estimated size, and no more.
_MOST_ESCAPED = 6
#: While the intake's `fullness` is above this, the next write does not wait for more to gather.
_BUSY_FULLNESS = 0.1
_FULL = "the spool is full"


class Order(Enum):
    """What the thread has been asked to do."""

    #: No loop is sending, so only save the events that come.
    WRITE = auto()
    #: Also adopt backlogs, and read events back for the workers.
    SERVE = auto()
    #: Save what has come so far, let go of the files, and end.
    CLOSE = auto()


class SpoolWriter:
    """A lane's `disk`. Any thread may use its public members, and only its own touches the files.

    The thread starts with the first event or `open`. It calls `on_change`, under the lane's lock,
    when more is ready or there is more room. `send_now` tells the lane that no more is coming for
    now, so a batch must not wait to be filled.
    """

    def __init__(
        self,
        settings: Delivery,
        ledger: Ledger,
        lock: AbstractContextManager[object],
        on_change: Callable[[bool], None],
    ) -> None:
        self.directory = Path(settings.spool or "").expanduser().absolute()
        #: Why the directory cannot be used, if that is a set-up mistake.
        self.error: OSError | None = None
        #: Notified when it has loaded, saved or closed.
        self.changed = Signal()
        self.store = SpoolStore(settings, ledger, lock, self._start)
        self._settings = settings
        self._ledger = ledger
        self._lock = lock
        self._on_change = on_change
        self._files = SpoolFiles(
            self.directory, ledger.label, settings.spool_max_bytes, self.store.note_lost_file
        )
        self._sampler = BacklogSampler(self.store, self._files, ledger)

        self._order = Order.WRITE
        #: A close saves the events up to this number, and then sets `_has_closed`.
        self._close_through = 0
        self._has_closed = Latch()
        #: Look for a backlog on disk.
        self._scan = Request()
        #: See that our files are still there.
        self._file_check = Request()
        #: Rung to end the wait in which events gather for one commit.
        self._hurry_bell = Doorbell()
        #: Whether the last write found no room, so that only the sink can make progress.
        self._is_blocked = False
        #: When the thread began its present step, if it is in one.
        self._step_began: float | None = None

    # For the lane, in any thread.

    def open(self) -> None:
        """Begin to find the events of earlier runs."""
        with self._lock:
            self._order = Order.SERVE
            self._scan.ask()
            if self.is_closed:
                self._start()
            self.hurry()

    def look_again(self) -> None:
        """Look now for a backlog that has just lost its owner."""
        with self._lock:
            if self._order is Order.SERVE:
                self.open()

    def pause(self) -> None:
        """Go on saving, and keep hold of what is saved, but find no more."""
        with self._lock:
            self._order = Order.WRITE
            self.hurry()

    def close(self) -> None:
        """Begin to save what can be saved, and to let go of it."""
        with self._lock:
            if self.is_closed and self.store.intake_count:
                self._start()
            if not self.is_closed:
                self._order = Order.CLOSE
                self._close_through = self._ledger.last_number
                self._has_closed.clear()
                self.hurry()

    def join(self, timeout: float) -> None:
        """Block until a close is done, where there is no loop to wait on."""
        if self.is_closing:
            self._has_closed.wait(timeout)

    def hurry(self) -> int:
        """Save now what would otherwise gather, and check the files. Gives that check's ticket."""
        ticket = self._file_check.ask()
        self._hurry_bell.ring()
        self.store.bell.ring()
        return ticket

    def disown(self) -> int:
        """Stop counting what a close left on disk, and return its number."""
        return self.store.disown()

    @property
    def is_loading(self) -> bool:
        return self._scan.is_outstanding and self._order is Order.SERVE and not self.is_closed

    @property
    def is_closing(self) -> bool:
        return self._order is Order.CLOSE

    @property
    def is_closed(self) -> bool:
        return not self.store.has_writer

    @property
    def is_writing(self) -> bool:
        """Whether the thread is getting on with its work, and would go faster if callers paused."""
        began = self._step_began
        is_hung = began is not None and monotonic() > began + DISK_POLL
        return not (self.is_closed or self._files.is_failing or self._is_blocked or is_hung)

    def is_saved_through(self, number: int, file_check: int) -> bool | None:
        """Say whether the pending events up to this one are on disk. None if they may yet be.

        `file_check` is a ticket from `hurry`. The answer also waits for that check.
        """
        if self.store.has_unwritten_through(number):
            return False if self._files.is_failing or self.is_closed else None
        if not (self._file_check.is_done(file_check) or self.is_closed):
            return None
        if self.store.has_memory_only:
            return False
        return self._files.is_intact or not self.store.pending

    def _start(self) -> None:
        name = f"aioopenfeature-spool-{self._ledger.label}"
        self.store.has_writer = True
        try:
            has_started = try_to_start_thread(self._run, name)
        except RuntimeError:  # The process is out of threads.
            has_started = False
        if not has_started:
            self.store.has_writer = False

    # The thread's rounds.

    def _run(self) -> None:
        last_rung_at = monotonic()
        next_scan_at = 0.0
        while True:
            try:
                has_rung = self.store.bell.wait(DISK_POLL)
                if has_rung:
                    self._hurry_bell.wait(GATHER)
                    last_rung_at = monotonic()
                self._close_if_idle_since(last_rung_at)
                self._hurry_bell.answer()
                self.store.bell.answer()

                order, close_through = self._order, self._close_through
                if order is Order.SERVE and (self.is_loading or monotonic() >= next_scan_at):
                    self._look_for_backlogs()
                    next_scan_at = monotonic() + DISK_POLL
                if order is Order.CLOSE:  # This is the last chance for what is only in memory.
                    self._files.stop_resting()
                while self._step():
                    pass
                with self._files.guard.lock:
                    if not has_rung:
                        self._files.trim()
                    if order is Order.CLOSE and self._finish_close(close_through):
                        return
            except Exception as error:  # A fault of our own must not end the thread.
                self._ledger.throttle.warn("spool", "%s: %s", self._ledger.label, describe(error))
                self.store.bell.ring()
                sleep(DISK_POLL)

    def _close_if_idle_since(self, last_rung_at: float) -> None:
        """Let other processes have a backlog that no loop here is sending."""
        with self._lock:
            if self._order is Order.WRITE and monotonic() > last_rung_at + IDLE_SPOOL:
                self.close()

    def _look_for_backlogs(self) -> None:
        ticket = self._scan.asked
        if not self._scan.is_done(ticket):
            self.error = check_directory(self.directory)
        if self.error is None:
            with self._files.guard.lock:
                self._files.scan(self._adopt)
        self.store.disown()  # What was left on disk and is not back has gone to another process.
        self._scan.finish(ticket)
        self.changed.notify()

    def _adopt(self, events: int, span: int, created: float) -> int:
        with self._lock:
            first_number = self.store.adopt(events, span, created)
            self._on_change(True)  # A backlog has waited long enough already.
            return first_number

    def _step(self) -> bool:
        """Do a little of each job, and say whether there is more to do at once."""
        self._step_began = monotonic()
        with self._lock:
            delivered, refused = self.store.take_settled()
            ticket = self._file_check.asked
        with self._files.guard.lock:
            deleted = self._delete(delivered, refused)
            if not self._file_check.is_done(ticket):
                self._files.check()
            has_saved_late = self._save_memory_only()
            has_more_to_write = self._write()
            has_read = self._read_ahead()
        with self._lock:
            self.store.note_safe(deleted)
            self._file_check.finish(ticket)
            self._step_began = None
            self._on_change(self._is_blocked or self.store.is_read_ahead_full)
        self.changed.notify()
        self._ledger.report()
        return has_saved_late or has_more_to_write or has_read

    def _delete(self, delivered: list[int], refused: dict[str, list[Entry]]) -> list[int]:
        """Remove settled events from the backlog, and give their numbers."""
        numbers = list(delivered)
        # Refused events that cannot be set aside stay in their chunks, for the next start to try.
        if refused and self._files.set_aside(refused):
            for entries in refused.values():
                numbers += map(number_of, entries)
        self._files.forget(numbers)
        self._files.sweep()
        return numbers

    def _read_ahead(self) -> bool:
        """Load the next chunk if there is room for it, and say whether one was loaded."""
        if self._order is Order.SERVE and self.store.has_room_to_read_ahead:
            entries = self._files.load_oldest()
            self.store.make_ready(entries)
            return bool(entries)
        if not self.is_closing:
            self._sampler.load_if_asked()
        return False

    # Writing.

    def _write(self) -> bool:
        """Find a place for one chunk from the intake, and say whether another is due at once."""
        store = self.store
        store.begin_writing(_CHUNK_EVENTS, self._files.commit_bytes * _ESTIMATE_PER_RECORD_BYTE)
        try:
            if not store.writing:
                self._is_blocked = False
            elif self._files.is_failing:
                self._is_blocked = not store.bypass_disk()
            else:
                self._is_blocked = not self._save()
        finally:
            store.put_back(keep=0)
        if self._is_blocked or not store.intake_count:
            return False
        store.bell.ring()
        with self._lock:
            if self.is_closing:
                return store.has_unwritten_through(self._close_through)
            # A trickle goes back to gathering, so that it does not cost a commit for each event.
            return store.intake_count >= _CHUNK_EVENTS or store.fullness > _BUSY_FULLNESS

    def _save(self) -> bool:
        """Try to commit some of `store.writing`. False means that the spool has no room for now."""
        store, files = self.store, self._files
        self._fail_oversized()
        if not store.writing:
            return True
        data = self._pack_what_fits()
        while len(data) > files.room(len(data)) and files.has_events:
            if store.pass_newest.is_outstanding:
                # The sink may be refusing all that fills the spool, so a probe needs a new event.
                store.pass_newest.finish(store.pass_newest.asked)
                store.put_back(keep=1)
                return store.bypass_disk()
            if self._settings.overflow == "wait":
                return False
            if self._settings.overflow == "drop_newest" or not self._evict_oldest_chunk():
                store.drop_unwritten(_FULL)
                return False
        is_next_to_send = (
            self._order is Order.SERVE and store.has_room_to_read_ahead and not files.has_unread
        )
        if files.save(store.writing, data, keep_loaded=is_next_to_send):
            store.end_writing(make_ready=is_next_to_send)
        return True

    def _pack_what_fits(self) -> bytes:
        """Halve `store.writing` until it fits in one commit and in the spool, and pack it."""
        store, files = self.store, self._files
        data = pack(store.writing)
        while not self._fits(len(data)) and len(store.writing) > 1:
            lacks_only_room = len(data) <= files.commit_bytes
            may_evict = lacks_only_room and self._settings.overflow == "drop_oldest"
            if may_evict and self._evict_oldest_chunk():
                continue
            store.put_back(keep=len(store.writing) // 2)
            data = pack(store.writing)
        return data

    def _fits(self, size: int) -> bool:
        # A file grows by whole pages, so nothing is gained by making a chunk smaller than one.
        room = max(self._files.room(size), PAGE_BYTES)
        return size <= min(self._files.commit_bytes, room)

    def _fail_oversized(self) -> None:
        limit = self._settings.max_event_bytes
        doubtful = [entry for entry in self.store.writing if entry.size > limit // _MOST_ESCAPED]
        for entry in doubtful:
            try:
                encode_lines([entry.event], limit)
            except UnsentError as error:
                self.store.lose_writing([entry], "failed", str(error))

    def _evict_oldest_chunk(self) -> bool:
        """Delete the oldest chunk, and say whether that made room.

        Those of its events that a worker has stay with that worker.
        """
        files = self._files
        if not files.loaded:  # It is read first, so that its events can be counted one by one.
            self.store.make_ready(files.load_oldest())
        numbers = files.oldest_loaded_numbers()
        with self._lock:
            self.store.drop_ready(numbers, _FULL)
            self._on_change(True)  # The rest must not wait to fill a batch, and be evicted too.
        files.forget(numbers)
        files.sweep()
        return bool(numbers) and not files.is_failing

    def _save_memory_only(self) -> bool:
        """Once the disk is back, save a chunk of what passed it by. Say whether one was saved."""
        if not self.store.has_memory_only or self._files.is_failing:
            return False
        entries = self.store.some_memory_only(_CHUNK_EVENTS)
        if not entries:
            return False
        data = pack(entries)
        if len(data) > self._files.room(len(data)):
            return False
        if not self._files.save(entries, data, keep_loaded=True):
            return False
        self.store.note_safe(map(number_of, entries))
        return True

    # Closing.

    def _finish_close(self, through: int) -> bool:
        """Let go of the files, and say whether the thread can end.

        `through` is the number up to which the round that has just ended was to save.
        """
        with self._lock:
            is_same_order = self.is_closing and self._close_through <= through
            if not is_same_order or self.store.has_settled:
                self.hurry()  # Something has changed during the round, so another is needed.
                return False
            self.store.leave_on_disk(self._files.loaded)
            self._sampler.forget_sample()
        self._files.close()
        with self._lock:
            if self.is_closing and self._close_through == through:
                self._order = Order.WRITE
                self._has_closed.set()
            can_end = self._order is Order.WRITE and not self.store.has_unwritten_after(through)
            if can_end:
                self.store.has_writer = False
            else:  # A new order or a late event came meanwhile, so the files are needed again.
                self._scan.ask()
                self.hurry()
        self.changed.notify()
        return can_end
