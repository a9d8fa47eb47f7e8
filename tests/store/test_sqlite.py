"""Hazards that SQLite's manual leaves to the application."""

import shutil
import sqlite3
import subprocess
import sys

import pytest
from store import disk, scenes
from support import embeddings

import bitsieve

ROWS = embeddings(4, 8)
VISIT = "import sqlite3, sys; c = sqlite3.connect(sys.argv[1]); c.execute('SELECT * FROM state'); c.close()"


@pytest.mark.parametrize("handle", ["same", "new"])
def test_writes_last_after_this_process_copied_the_open_index(tmp_path, handle):
    with bitsieve.build(path := tmp_path / "index", ROWS[:2]) as index:
        index.add(ROWS[2:3])
        shutil.copytree(path, tmp_path / "backup")  # closing any descriptor of a file drops SQLite's locks
        subprocess.run([sys.executable, "-c", VISIT, path / "catalog.sqlite"], check=True)
        writer = index if handle == "same" else bitsieve.open(path)
        writer.add(ROWS[3:])
        killed = disk.restore(disk.contents(path), tmp_path / "killed")
        assert len(scenes.checked(killed)["rows"]) == len(index) == 4


def test_log_entries_of_another_commit_are_refused(tmp_path):
    """A reader without write access holds no lock, so it may see the pages of two commits."""
    with bitsieve.build(path := tmp_path / "index", ROWS[:2]) as index:
        index.add(ROWS[2:3])
        other = sqlite3.connect(path / "catalog.sqlite", isolation_level=None)
        state = other.execute("SELECT * FROM state").fetchone()
        index.compact()
        index.add(ROWS[3:])
    other.execute("UPDATE state SET body = ?, checksum = ?", state).connection.close()
    (path / "counter").unlink()
    with pytest.raises(bitsieve.CorruptionError, match="recent write"):
        len(bitsieve.open(path))
