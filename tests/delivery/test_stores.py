"""What a lane may expect of its store, whichever it has."""

import threading

import pytest

from aioopenfeature import Delivery, TrackingEvent, TrackingEventDetails
from aioopenfeature._delivery.counting.ledger import Ledger
from aioopenfeature._delivery.entries import Entry
from aioopenfeature._delivery.spool.writer import SpoolWriter
from aioopenfeature._delivery.store import MemoryStore
from tests.support.sinks import USER

ROOM, BYTES = 10, 80_000


class Driver:
    """Stands in for the lane. While `lock` is held, a spool's thread can move nothing."""

    def __init__(self, directory):
        self.lock, self.ledger = threading.RLock(), Ledger("store")
        self.changed = threading.Condition(self.lock)
        settings = Delivery(queue_size=ROOM, queue_bytes=BYTES, spool=directory)
        self.store, self.disk = MemoryStore(settings), None
        if directory:
            self.disk = SpoolWriter(
                settings, self.ledger, self.lock, lambda _: self.changed.notify_all()
            )
            self.store = self.disk.store

    def append(self, *names, size=100):
        """Say for each name whether there was room."""
        answers = []
        for name in names:
            self.ledger.last_number += 1
            event = TrackingEvent(name, TrackingEventDetails(1), context=USER)
            answers.append(self.store.append(Entry(self.ledger.last_number, size, event)))
        return answers

    def wait_for(self, count):
        assert self.changed.wait_for(lambda: len(self.store.ready) >= count, 60)

    def take(self, count, start=0):
        self.wait_for(count)
        return self.store.take(count, start)

    def open(self):
        if self.disk:
            self.disk.open()

    def close(self):
        if self.disk:
            self.disk.close()
            while not self.disk.is_closed:
                self.changed.wait(0.005)


@pytest.fixture(params=["memory", "spool"])
def lane(request, tmp_path):
    lane = Driver(tmp_path if request.param == "spool" else None)
    with lane.lock:
        lane.open()
        yield lane
        lane.close()


def names(entries):
    return "".join(entry.event.name for entry in entries)


def test_entries_are_taken_in_order_and_are_pending_until_they_are_settled(lane):
    lane.append(*"abcde")
    first, second = lane.take(2), lane.take(3)
    assert (names(first), names(second), lane.store.pending) == ("ab", "cde", 5)
    lane.store.settle(second)
    assert lane.store.pending == 2
    lane.store.settle(first, "refused")
    assert (lane.store.pending, lane.store.unsaved, lane.store.oldest()) == (0, 0, [])
    if lane.disk:
        assert lane.disk.is_saved_through(5, 0)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0)])
def test_what_is_given_back_takes_its_old_place(lane, order):
    lane.append(*"abcdefg")
    batches = [lane.take(2) for _ in range(3)]
    for index in order:
        lane.store.give_back(batches[index])
    assert (names(lane.take(7)), lane.store.pending) == ("abcdefg", 7)


@pytest.mark.parametrize(("start", "taken", "left"), [(-1, "d", "abc"), (2, "c", "abd")])
def test_a_later_entry_can_be_taken_without_moving_the_others(lane, start, taken, left):
    lane.append(*"abcd")
    lane.wait_for(4)
    probe = lane.take(1, start)
    assert (names(probe), names(lane.store.ready)) == (taken, left)
    lane.store.give_back(probe)
    assert names(lane.take(4)) == "abcd"


def test_a_full_store_refuses_and_evicting_the_oldest_makes_room(lane):
    assert lane.append(*"abcdefghijk") == [True] * ROOM + [False]
    assert (lane.store.is_crowded, lane.store.fullness >= 1) == (True, True)
    assert (names(lane.store.oldest()), names(lane.store.evict_oldest(100))) == ("a", "a")
    assert (lane.append("l", "m"), lane.store.pending) == ([True, False], ROOM)
    assert names(lane.take(ROOM)) == "bcdefghijl"


def test_bytes_count_until_their_entry_is_settled(lane):
    assert lane.append("a", size=101) + lane.append("b", size=BYTES - 100) == [True, False]
    taken = lane.take(1)
    assert lane.append("c", size=BYTES - 100) == [False]
    assert lane.store.evict_oldest(BYTES - 100) == []
    lane.store.settle(taken)
    assert lane.append("d", size=BYTES) == [True]


def test_an_empty_store_has_nothing_to_evict(lane):
    assert (lane.store.evict_oldest(100), lane.store.evict_unsaved(5)) == ([], [])
    assert (lane.store.fullness, lane.store.is_crowded) == (0, False)


def test_after_a_close_each_pending_entry_is_saved_or_can_be_evicted(lane):
    lane.append(*"abcd")
    lane.store.settle(lane.take(1))
    lane.close()
    unsaved = lane.store.unsaved
    assert len(lane.store.evict_unsaved(9)) == unsaved == (0 if lane.disk else 3)
    if lane.disk:
        assert (lane.disk.is_saved_through(4, 0), lane.disk.disown()) == (True, 3)
    assert lane.store.pending == 0


def test_what_was_given_back_before_a_close_is_there_at_the_next_open(lane):
    lane.append(*"abcd")
    first, second = lane.take(1), lane.take(2)
    lane.store.settle(second)
    lane.store.give_back(first)
    lane.close()
    lane.open()
    assert (names(lane.take(2)), lane.store.pending) == ("ad", 2)
