import weakref

import pytest

from opweave.runtime import arenas


@pytest.fixture(autouse=True)
def _fresh(monkeypatch):
    settings = {"_small": [], "_large": [], "_ALWAYS_KEPT": 1000, "_last_large_call": -1e9}
    for name, value in (settings | {"_sweeper": None}).items():
        monkeypatch.setattr(arenas, name, value)


def call(size):
    arena = arenas.take(size)
    assert len(arena) >= size
    arenas.give_back(arena)
    return weakref.ref(arena)


def test_a_small_arena_is_used_again():
    assert call(900)() is call(10)() is not None


def test_one_large_call_keeps_nothing():
    assert call(5000)() is None


def test_recurring_large_calls_keep_an_arena_until_they_stop(monkeypatch):
    monkeypatch.setattr(arenas, "_IDLE_SECONDS", 0.5)
    call(5000)
    kept = call(5000)
    assert kept() is not None
    arenas._sweeper.join()
    assert kept() is None
