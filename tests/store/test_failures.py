"""Every write, sync and rename fails in turn, and the power fails before each."""

import contextlib
import errno
import itertools
import shutil
import warnings

import pytest
from store import disk, scenes
from support import embeddings

import bitsieve


@pytest.fixture(scope="module", params=scenes.WRITES)
def scene(request, tmp_path_factory):
    prepare, write = scenes.WRITES[request.param]
    folder = tmp_path_factory.mktemp("scene")
    start = scenes.make(folder / "start")
    if prepare:
        with bitsieve.open(start) as index:
            prepare(index)
    with bitsieve.open(shutil.copytree(start, folder / "end")) as index:
        write(index)
    return start, write, scenes.checked(start), scenes.checked(folder / "end")


@pytest.mark.parametrize(
    ("code", "lasting"), [(errno.EIO, False), (errno.ENOSPC, True)], ids=["once", "full"]
)
def test_a_failed_operation_leaves_all_or_nothing(scene, tmp_path, code, lasting):
    start, write, before, after = scene
    for at in itertools.count():
        path, fault, returned = (
            shutil.copytree(start, tmp_path / str(at)),
            disk.Failing(at, code, lasting),
            False,
        )
        with disk.watched(fault), warnings.catch_warnings(action="ignore"):
            index = bitsieve.open(path)
            with contextlib.suppress(bitsieve.StorageError):
                write(index)
                returned = True
        killed = disk.restore(disk.contents(path), tmp_path / f"{at}-killed")
        assert scenes.checked(killed) in ([after] if returned else [before, after]), fault.seen
        assert scenes.checked(path) == (after if returned else before), fault.seen
        if not returned and at % 4 == 0:  # the same handle goes on once the disk is well
            write(index)
            assert scenes.checked(path) == after
        index.close()
        if not fault.fired:
            break
    assert ("sync", "catalog.sqlite-wal") in fault.seen


def test_a_power_cut_loses_no_acknowledged_write(scene, tmp_path):
    start, write, before, after = scene
    path = shutil.copytree(start, tmp_path / "index")
    with disk.watched(cuts := disk.PowerCuts(path)), bitsieve.open(path) as index:
        write(index)
        during, cuts.images = cuts.images, cuts.now()  # closing adds those of SQLite's checkpoint
    assert len(during) > 2
    for number, image in enumerate(during + cuts.images):
        seen = scenes.checked(disk.restore(image, tmp_path / str(number)))
        assert seen == after or (number < len(during) and seen == before)


def test_a_full_disk_gets_its_space_back(tmp_path):
    path = scenes.make(tmp_path / "index")
    names = set(disk.contents(path))

    def no_room_to_commit(action, file):
        if action == "write" and file.name.endswith("-wal"):
            raise OSError(errno.ENOSPC, "full")

    with (
        disk.watched(no_room_to_commit),
        bitsieve.open(path) as index,
        pytest.raises(bitsieve.StorageError, match="full"),
    ):
        index.compact()
    assert set(disk.contents(path)) == names


def test_compact_removes_what_a_killed_writer_left(tmp_path):
    with bitsieve.build(tmp_path / "index", embeddings(300, 8)) as index:
        for name in ("0123456789abcdef.rows", "notes.rows"):
            (index.path / name).touch()
        index.compact()
        assert {"0123456789abcdef.rows", "notes.rows"} & set(disk.contents(index.path)) == {"notes.rows"}


def test_a_failed_build_leaves_nothing_or_a_whole_index(tmp_path):
    rows = embeddings(20, 8)
    for at in itertools.count():
        folder = tmp_path / str(at)
        with disk.watched(fault := disk.Failing(at)), contextlib.suppress(bitsieve.StorageError):
            bitsieve.build(folder / "index", rows, originals=folder / "rows").close()
        if (folder / "index").exists():
            assert len(scenes.checked(folder / "index")["rows"]) == 20
        else:
            assert [file for file in folder.rglob("*") if file.name != "rows"] == []
        if not fault.fired:
            break
    actions = [action for action, _ in fault.seen]
    rename = actions.index("rename")
    assert fault.seen[rename + 1] == ("sync_folder", folder.name)
    last = {name: action for action, name in fault.seen[:rename]}
    assert "write" not in last.values()  # every file is synced before the index gets its name
