import os

import pytest

from opweave.runtime import cache, code
from opweave.runtime.code import load
from opweave.runtime.compiler import host_machine
from opweave.runtime.machine import Machine

TEXT = "define i64 @f(ptr %arguments) { ret i64 42 }"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    code.support_image(host_machine().triple)  # Keeps its entry out of the folder.
    monkeypatch.setenv("OPWEAVE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def entries(folder):
    return sorted(folder.glob("*.opweave-object"))


def was_cached():
    texts = []
    code.object_for(TEXT, host_machine(), lambda: texts.append(TEXT) or TEXT)
    assert load(TEXT).function("f", release_gil=False)() == 42
    return not texts


def store(key, content):
    cache.write(key, lambda file: file.write(content))


def test_second_load_comes_from_a_private_folder(folder):
    assert [was_cached(), was_cached()] == [False, True]
    assert [path.stat().st_mode & 0o777 for path in [folder, *entries(folder)]] == [0o700, 0o600]


def test_key_depends_on_text_machine_and_pipeline(folder, monkeypatch):
    host = host_machine()
    machines = [host, Machine(host.triple, "", host.features), Machine(host.triple, host.cpu, "")]
    for machine in machines:
        code.object_for(TEXT, machine), code.object_for(TEXT + " ", machine)
    monkeypatch.setattr(code, "PIPELINE", "another")
    code.object_for(TEXT, host)
    assert len(entries(folder)) == 7


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:20],
        lambda data: data[:-1],
        lambda data: data[:100] + bytes([data[100] ^ 1]) + data[101:],
    ],
)
def test_damaged_entry_is_replaced(folder, damage):
    was_cached()
    [entry] = entries(folder)
    entry.write_bytes(damage(entry.read_bytes()))
    assert [was_cached(), was_cached()] == [False, True]


def test_entry_under_another_name_is_ignored(folder):
    store("a", b"code")
    (folder / "a.opweave-object").rename(folder / "b.opweave-object")
    assert cache.read("b") is None


def test_folder_that_cannot_be_made_means_no_cache(folder):
    folder.write_text("a file")  # Unlike permissions, this stops root too.
    assert [was_cached(), was_cached()] == [False, False]


def test_failed_write_leaves_nothing(folder):
    (folder / "a.opweave-object").mkdir(parents=True)
    folder.chmod(0o700)
    store("a", b"code")
    assert os.listdir(folder) == ["a.opweave-object"]


@pytest.mark.parametrize("mode", [0o770, 0o707])
def test_folder_writable_by_others_is_not_used(folder, mode):
    store("a", b"code")
    folder.chmod(mode)
    store("b", b"code")
    assert cache.read("a") is None
    assert len(entries(folder)) == 1


def test_folder_of_another_user_is_not_used(folder, monkeypatch):
    store("a", b"code")
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    assert cache.read("a") is None


def test_eviction_keeps_the_cap_the_recently_used_and_other_files(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 64 * 4096)
    folder.mkdir(mode=0o700)
    (folder / "notes.txt").write_text("mine")
    os.utime(folder / "notes.txt", (0, 0))
    scans = []
    listdir = os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: scans.append(path) or listdir(path))
    for number in range(200):
        store(str(number), bytes(4000))
        os.utime(folder / f"{number}.opweave-object", (number, number))
        assert cache.read("0") is not None
        assert sum(entry.stat().st_size for entry in entries(folder)) <= cache.MAX_BYTES
    assert cache.read("1") is None
    assert cache.read("190") is not None
    assert (folder / "notes.txt").exists()
    assert len(scans) <= 200 // 8
