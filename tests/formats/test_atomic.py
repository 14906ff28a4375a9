import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from opweave.formats.atomic import replacing

KILLED = """
import os, pathlib, sys
from opweave.formats.atomic import replacing
with replacing(pathlib.Path(sys.argv[1])) as new:
    new.write_text("half")
    os.kill(os.getpid(), 9)
"""


def write(path, text):
    with replacing(path) as new:
        new.write_text(text)


def test_the_next_write_clears_what_killed_ones_left(tmp_path):
    write(tmp_path / "file", "old")
    for _ in range(2):
        subprocess.run([sys.executable, "-c", KILLED, tmp_path / "file"], check=False)
    assert len(list(tmp_path.rglob("new"))) == 1
    assert (tmp_path / "file").read_text() == "old"
    write(tmp_path / "file", "new")
    assert os.listdir(tmp_path) == ["file"]


def test_live_writers_leave_each_other_alone(tmp_path):
    with replacing(tmp_path / "file") as slow:
        slow.write_text("slow")
        with ThreadPoolExecutor(4) as writers:
            list(writers.map(write, [tmp_path / "file"] * 100, map(str, range(100))))
    assert (tmp_path / "file").read_text() == "slow"
    with ThreadPoolExecutor(4) as writers:
        list(writers.map(write, [tmp_path / "file"] * 100, map(str, range(100))))
    assert os.listdir(tmp_path) == ["file"]
