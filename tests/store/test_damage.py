"""Damage to any file gives a clear error or right results, never wrong ones."""

import random
import shutil
import sqlite3

import numpy as np
import pytest
from store import disk, scenes
from support import embeddings

import bitsieve
from bitsieve.store import catalog

QUERIES = embeddings(20, scenes.DIM, 9)


def _use(path):
    with bitsieve.open(path) as index:
        hits = index.search(QUERIES, metadata=True), index.search(QUERIES, where={"n": {"$gt": 50}})
        return scenes.visible(index), [(each.ids.tolist(), each.scores.tolist()) for each in hits]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """The files of an index that was never closed, so that SQLite's log is among them."""
    path = scenes.make(tmp_path_factory.mktemp("damage") / "index")
    with bitsieve.open(path) as index:
        index.calibrate(QUERIES)
        index.delete(["doc-9"])
        return disk.contents(path), _use(path)


def _flipped(data, bit):
    return data[: bit // 8] + bytes([data[bit // 8] ^ 1 << bit % 8]) + data[bit // 8 + 1 :]


def _damages(files, name, flips):
    data, chance = files[name], random.Random(name[-4:])
    yield {other: content for other, content in files.items() if other != name}
    for size in (0, len(data) // 2, len(data) - 1):
        yield files | {name: data[:size]}
    for bit in (0, 8 * len(data) - 1, *(chance.randrange(8 * len(data)) for _ in range(flips))):
        yield files | {name: _flipped(data, bit)}


@pytest.mark.parametrize("kind", ["rows", "ids", "meta", "dead", "codes", "fit", "sample"])
def test_check_names_a_damaged_file_and_reads_never_use_it(whole, tmp_path, kind):
    files, expected = whole
    names = [name for name in files if name.endswith(f".{kind}")]
    assert names
    for name in names:
        for number, damaged in enumerate(_damages(files, name, 4)):
            path = disk.restore(damaged, tmp_path / f"{name}-{number}")
            with pytest.raises(bitsieve.CorruptionError, match=name), bitsieve.open(path) as index:
                index.check()
            try:
                assert _use(path) == expected
            except bitsieve.CorruptionError as error:
                assert name in str(error)


@pytest.mark.parametrize("name", ["catalog.sqlite", "catalog.sqlite-wal", "counter"])
def test_a_damaged_catalog_is_refused_or_harmless(whole, tmp_path, name):
    files, expected = whole
    refused = 0
    for number, damaged in enumerate(_damages(files, name, 40)):
        try:
            assert _use(disk.restore(damaged, tmp_path / str(number))) == expected
        except bitsieve.StorageError as error:
            assert name in str(error)
            refused += 1
    assert refused


def test_flips_in_sqlites_header_and_schema_are_refused_or_harmless(tmp_path):
    files = disk.contents(scenes.make(tmp_path / "index"))
    data, expected, chance = files["catalog.sqlite"], _use(tmp_path / "index"), random.Random(0)
    for byte in [*range(14, 120, 2), *range(data.index(b"CREATE TABLE log") - 20, 4096, 5)]:
        damaged = files | {"catalog.sqlite": _flipped(data, 8 * byte + chance.randrange(8))}
        try:
            assert _use(disk.restore(damaged, tmp_path / str(byte))) == expected
        except bitsieve.StorageError as error:
            assert "catalog.sqlite" in str(error)


@pytest.mark.parametrize("kind", ["codes", "fit", "sample"])
def test_recompress_rebuilds_damaged_derived_files(whole, tmp_path, kind):
    files, (rows, _) = whole
    name = next(name for name in files if name.endswith(kind))
    for number, damaged in enumerate(_damages(files, name, 0)):
        with bitsieve.open(path := disk.restore(damaged, tmp_path / str(number))) as index:
            if kind == "sample":
                with pytest.raises(bitsieve.CorruptionError, match="bitsieve calibrate"):
                    index.check()
                index.calibrate(QUERIES)
            index.recompress()
        assert scenes.checked(path) == rows


def test_a_damaged_row_is_not_copied_and_can_be_replaced(tmp_path):
    rows = embeddings(300, 16)
    bitsieve.build(tmp_path / "index", rows).close()
    file = next((tmp_path / "index").glob("*.rows"))
    file.write_bytes(_flipped(file.read_bytes(), 40))
    with bitsieve.open(tmp_path / "index") as index:
        index.delete([5])
        for use in (index.compact, lambda: index.get([0]), lambda: index.search(rows[0])):
            with pytest.raises(bitsieve.CorruptionError, match=file.name):
                use()
        index.upsert(rows[:1], ids=[0])
        index.compact()
        assert index.check()["ok"]
        assert np.array_equal(index.get(0), rows[0])


def test_a_newer_format_is_refused_as_such(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(catalog, "FORMAT", 2)
        bitsieve.create(tmp_path / "index", 4).close()
    with pytest.raises(bitsieve.VersionError, match="format 2"):
        bitsieve.open(tmp_path / "index")


def test_another_database_is_refused(tmp_path):
    sqlite3.connect(tmp_path / "catalog.sqlite").execute("CREATE TABLE other (a)").connection.close()
    with pytest.raises(bitsieve.CorruptionError):
        bitsieve.open(tmp_path)


@pytest.mark.parametrize("how", ["deleted", "moved"])
def test_a_handle_never_writes_into_an_index_that_took_its_path(tmp_path, how):
    path = scenes.make(tmp_path / "index")
    stale = bitsieve.open(path)
    shutil.rmtree(path) if how == "deleted" else path.rename(tmp_path / "moved")
    with bitsieve.build(path, embeddings(300, 4)) as fresh:
        fresh.delete([0])
        with pytest.raises(bitsieve.StorageError, match="replaced"):
            stale.compact()
        stale.close()
        assert len(scenes.checked(path)["rows"]) == 299


def test_a_search_keeps_its_files_when_another_thread_moves_on(tmp_path):
    with bitsieve.open(scenes.make(tmp_path / "index")) as index, bitsieve.open(index.path) as writer:
        begun = index._snapshot()  # as a search does first; the fit and the codes are read later
        writer.recompress(bitsieve.Plan(encoding="int8"))
        assert index.plan.encoding == "int8"
        assert begun.coded.codec.plan.encoding == "rabitq" and begun.coded.base
