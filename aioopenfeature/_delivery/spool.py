"""A lane's store on disk, and the thread that keeps it.

Events go from the lane's `intake` to disk, and only then to its `queue`. While the sink keeps up,
the same objects go straight on; once it falls behind, they are read back as the queue empties.
"""

import threading
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from time import monotonic, sleep

from aioopenfeature._delivery.lane import Lane
from aioopenfeature._delivery.ledger import Entry, Loss, Watch
from aioopenfeature._delivery.spool_file import check_directory
from aioopenfeature._delivery.spool_records import pack
from aioopenfeature._delivery.spool_shelf import Shelf
from aioopenfeature._model.log import logger
from aioopenfeature._support.encoding import UnsentError, encode_lines
from aioopenfeature._support.failures import describe
from aioopenfeature._support.signal import Doorbell, Signal

_CHUNK = 500
#: How long events gather before a commit.
_GATHER = 0.01
#: How often to look for the backlog of a worker that has died.
_ADOPT_EVERY = 1.0


class Spool:
    """The lane's lock guards every count here; only the thread touches the shelf."""

    def __init__(self, lane: Lane, directory: Path) -> None:
        settings = lane.settings
        self.directory = directory
        #: Pending events that are in neither of the lane's deques, nor with a worker.
        self.held = 0
        #: Notified when `is_scanned` or `is_closed` turns true.
        self.changed = Signal()
        self.is_scanned = False
        #: Why the directory cannot be used, if that is a set-up mistake.
        self.error: OSError | None = None
        self._lane = lane
        self._shelf = Shelf(directory, lane.name, settings.spool_max_bytes, self._write_off)
        self._window = min(settings.queue_size, max(2 * settings.batch_size, 10_000))
        self._left_on_disk = 0  # Those of `held` whose files were let go at the last close.
        self._moving = 0  # Those of `held` that are being written.
        self._settled: deque[list[int]] = deque()
        self._watches: list[Watch] = []
        self._unsaved: set[int] = set()  # Queued or being sent, and not on disk.
        self._lost_through = self._answered_through = 0
        self._thread: threading.Thread | None = None
        self._bell = Doorbell()
        self._adopting = self._closing = self._urgent = False
        self._last_progress = 0.0

    # From the lane and its owner, in any thread.

    def wake(self) -> None:
        self._bell.ring()
        with self._lane.lock:
            if self._thread is None:
                name = f"aioopenfeature-spool-{self._lane.name}"
                thread = threading.Thread(target=self._run, name=name, daemon=True)
                try:
                    thread.start()
                except RuntimeError:  # The interpreter is exiting, or out of threads.
                    self._lane.wake_at = 1
                    return
                self._thread, self._last_progress = thread, monotonic()

    def hurry(self) -> None:
        if self._thread is not None:
            self._urgent = True
            self._bell.ring()

    def open(self) -> None:
        """Begin to adopt backlogs, this lane's own from an earlier run included."""
        with self._lane.lock:
            self._adopting, self._closing, self.is_scanned, self._urgent = True, False, False, True
            self.wake()

    def close(self) -> None:
        """Write out what is in memory and let go of the files. `is_closed` says when it is done."""
        with self._lane.lock:
            self._adopting, self._closing = False, True
            if self._lane.intake:
                self.wake()
            self.hurry()

    @property
    def is_closed(self) -> bool:
        return self._thread is None

    def wait_closed(self, timeout: float) -> None:
        if thread := self._thread:
            thread.join(timeout)

    def hand_over(self, successor: "Spool") -> None:
        """Stop counting the backlog that a new lane of the same name is going to adopt."""
        if not self._left_on_disk or successor.directory != self.directory:
            return
        message = "%s: %d spooled event(s) now go to the sink that has taken this name"
        logger.warning(message, self._lane.name, self._left_on_disk)
        self._disclaim()
        if successor._adopting:
            successor.open()

    def _disclaim(self) -> None:
        with self._lane.lock:
            self._lane.ledger.submitted -= self._left_on_disk
            self.held -= self._left_on_disk
            self._left_on_disk = 0

    def is_writing(self) -> bool:
        return monotonic() - self._last_progress < 1.0

    def holds(self, entries: Sequence[Entry]) -> bool:
        return any(number in self._shelf.loaded for number, _ in entries)

    def note_taken(self) -> None:
        if self.held or self._lane.intake:
            self._bell.ring()

    def note_settled(self, entries: Sequence[Entry]) -> None:
        # Not `entries` itself: its worker empties that, perhaps before the thread has read it.
        self._settled.append(numbers := [number for number, _ in entries])
        if self._unsaved:
            self._unsaved.difference_update(numbers)
        self._bell.ring()

    def note_unsaved(self, entries: Sequence[Entry]) -> None:
        """These events were lost before they reached the disk, which the next `persist` says."""
        self._lost_through = max(self._lost_through, entries[-1][0])
        for watch in self._watches:
            watch.note(entries, lost=True)

    def watch(self, changed: Signal) -> Watch:
        """Follow what is not yet on disk, until `unwatch`."""
        with self._lane.lock:
            watch = Watch(self._lane.last_number, len(self._lane.intake) + self._moving, changed)
            watch.whole = not self._unsaved and self._lost_through <= self._answered_through
            self._watches.append(watch)
        self.hurry()
        return watch

    def unwatch(self, watch: Watch) -> None:
        with self._lane.lock:
            self._watches.remove(watch)
            self._answered_through = max(self._answered_through, watch.last)

    # In the thread.

    def _run(self) -> None:
        next_scan = 0.0
        while True:
            try:
                woken = self._bell.wait(_ADOPT_EVERY if self._adopting else None)
                if woken and not self._urgent:
                    self._last_progress = monotonic()
                    sleep(_GATHER)
                self._urgent = False
                self._bell.answer()
                if self._adopting and (not self.is_scanned or monotonic() >= next_scan):
                    with self._shelf.in_use:
                        self._scan()
                    next_scan = monotonic() + _ADOPT_EVERY
                closing, arrived = self._closing, self._lane.last_number
                while self._step():
                    pass
                with self._shelf.in_use:
                    if not woken:
                        self._shelf.trim()
                    if closing and self._close(arrived):
                        return
            except Exception as error:  # Our own fault, which must not end the thread.
                self._lane.ledger.throttle.warn("spool", "%s: %s", self._lane.name, describe(error))
                self._bell.ring()
                sleep(_ADOPT_EVERY)

    def _step(self) -> bool:
        """Do a little of each job, and say whether there is more to do at once."""
        with self._shelf.in_use:
            while self._settled:
                self._shelf.forget(self._settled.popleft())
            self._shelf.sweep()
            more = self._write() | self._refill()
        self._lane.ledger.report()
        return more

    def _scan(self) -> None:
        if not self.is_scanned:
            self.error = check_directory(self.directory)
        if self.error is None:
            self._shelf.adopt(self._enrol)
        self._disclaim()  # What was left on disk and is not back has gone to another process.
        self.is_scanned = True
        self.changed.notify()

    def _enrol(self, events: int, span: int) -> int:
        lane = self._lane
        with lane.lock:
            counted = min(events, self._left_on_disk)
            self._left_on_disk -= counted
            lane.ledger.submitted += events - counted
            self.held += events - counted
            lane.due_through = lane.last_number = lane.last_number + span
            return lane.last_number - span + 1

    def _write(self) -> bool:
        lane = self._lane
        with lane.lock:
            entries = [lane.intake.popleft() for _ in range(min(len(lane.intake), _CHUNK))]
            self._move(len(entries))
            lane.wake_at = 1
        if not entries:
            return False
        try:
            placed = self._bypass(entries) if self._shelf.is_failing else self._save(entries)
        finally:
            self._put_back(entries, keep=0)
        with lane.lock:
            lane.release_waiters()
        if placed:
            self._last_progress = monotonic()
        # A trickle goes back to gathering, so that it does not cost a commit for each event.
        return placed and (len(lane.intake) >= _CHUNK or self._closing or self._shelf.is_failing)

    def _move(self, count: int) -> None:
        self._moving += count
        self.held += count

    def _put_back(self, entries: list[Entry], keep: int) -> None:
        with self._lane.lock:
            self._move(keep - len(entries))
            self._lane.intake.extendleft(reversed(entries[keep:]))
            del entries[keep:]

    def _save(self, entries: list[Entry]) -> bool:
        """Place `entries`, removing from the list those that were placed."""
        lane, shelf, policy = self._lane, self._shelf, self._lane.settings.overflow
        data = pack(entries)
        if len(data) > lane.settings.max_event_bytes and self._fail_oversized(entries):
            self._bell.ring()
            return True
        while len(data) > min(shelf.commit_bytes, max(shelf.room, 4096)) and len(entries) > 1:
            if policy == "drop_oldest" and len(data) <= shelf.commit_bytes and self._evict():
                continue
            self._put_back(entries, keep=len(entries) // 2)
            self._bell.ring()
            data = pack(entries)
        while len(data) > shelf.room and (shelf.loaded or shelf.has_unread):
            lane.due_through = lane.last_number  # No batch will fill until there is room.
            lane.changed.notify()
            if policy == "wait":
                return False
            if policy == "drop_newest" or not self._evict():
                with lane.lock:
                    entries += lane.intake
                    self._move(len(lane.intake))
                    lane.intake.clear()
                self._lose(entries, "dropped", "the spool is full")
                return True
        direct = len(lane.queue) < self._window and not shelf.has_unread
        if shelf.save(entries, data, keep_loaded=direct):
            with lane.lock:
                for watch in self._watches:
                    watch.note(entries, lost=False)
                self._moving -= len(entries)
                self._feed(entries if direct else [])
                entries.clear()
        return True

    def _fail_oversized(self, entries: list[Entry]) -> bool:
        try:
            encode_lines([event for _, event in entries], self._lane.settings.max_event_bytes)
        except UnsentError as error:
            unfit = [entry for entry in entries if entry[1].id in error.rejected]
            entries[:] = [entry for entry in entries if entry[1].id not in error.rejected]
            self._lose(unfit, "failed", str(error))
            return True
        return False

    def _lose(self, entries: list[Entry], how: Loss, why: str) -> None:
        with self._lane.lock:
            self._move(-len(entries))
            self.note_unsaved(entries)
            self._lane.ledger.lose(entries, how, why)
            entries.clear()

    def _evict(self) -> bool:
        """Delete the oldest chunk. Those of its events that a worker has stay with that worker."""
        lane, shelf = self._lane, self._shelf
        if not shelf.loaded:
            self._feed(shelf.load())
        oldest = shelf.oldest()
        with lane.lock:
            dropped = [entry for entry in lane.queue if entry[0] in oldest]
            for entry in dropped:
                lane.queue.remove(entry)
            if dropped:
                lane.ledger.lose(dropped, "dropped", "the spool is full")
        shelf.forget(oldest)
        shelf.sweep()
        return bool(oldest) and not shelf.is_failing

    def _bypass(self, entries: list[Entry]) -> bool:
        """The disk has failed: pass events on in memory, as far as the queue has room."""
        lane = self._lane
        with lane.lock:
            for watch in self._watches:
                watch.give_up()
            if len(lane.queue) >= self._window:
                return False
            self._moving -= len(entries)
            self._unsaved.update(number for number, _ in entries)
            self._feed(entries)
            entries.clear()
        self._bell.ring()
        return True

    def _refill(self) -> bool:
        if self._closing or len(self._lane.queue) >= self._window or self._shelf.is_failing:
            return False
        entries = self._shelf.load()
        self._feed(entries)
        return bool(entries)

    def _feed(self, entries: list[Entry]) -> None:
        if entries:
            with self._lane.lock:
                self.held -= len(entries)
                self._lane.queue.extend(entries)
            self._lane.changed.notify()

    def _write_off(self, count: int) -> None:
        with self._lane.lock:
            self.held -= count
            self._lane.ledger.count_loss(count, "failed", "a spool file is damaged")
            self._lane.ledger.seen.clear()
            for watch in self._lane.ledger.watches:
                watch.give_up()

    def _close(self, arrived: int) -> bool:
        """Let go of the files, unless events have come that were not there for the last write."""
        lane = self._lane
        with lane.lock:
            if not self._closing or self._settled or (lane.intake and lane.last_number > arrived):
                self._bell.ring()
                return False
            unsaved = [entry for entry in lane.queue if entry[0] not in self._shelf.loaded]
            self.held += len(lane.queue) - len(unsaved)
            lane.queue.clear()
            lane.queue.extend(unsaved)
            self._left_on_disk = self.held
            self._unsaved = {number for number, _ in unsaved}
            for watch in (*self._watches, *lane.ledger.watches):
                watch.give_up()
        self._shelf.close()
        with lane.lock:
            if not self._closing or (lane.intake and lane.last_number > arrived):
                self.is_scanned = False
                self._bell.ring()
                return False
            self._thread, self._closing, lane.wake_at = None, False, 1
        self.changed.notify()
        return True
