"""A cluster against one index, against brute force, and while its nodes die."""

import contextlib
import os
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cluster.corpus import IDS, NEW_ROWS, PATIENT, QUERIES, ROWS, documents, table, write_parts
from support import brute_scores, brute_top, embeddings, needs_data, real, recall

import bitsieve
from bitsieve.cluster import hosts
from bitsieve.store import system

ray = pytest.importorskip("ray")
pytestmark = [pytest.mark.xdist_group("ray"), pytest.mark.usefixtures("nodes")]


def wait_for(condition):
    deadline = time.monotonic() + 200
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


def inside(actor, function):
    return ray.get(actor.__ray_call__.remote(function))


def node_of(actor):
    return inside(actor, lambda _: ray.get_runtime_context().get_node_id())


def stall(actor, marker):
    """Make this process's searches hang, once they have said that they began."""

    def patch(shard):
        shard._index("old").search = lambda *_, **__: (marker.touch(), time.sleep(600))

    inside(actor, patch)


def shard_ids(path):
    return [id for shard in sorted(path.glob("shard-????")) for id in bitsieve.open(shard).ids()]


@pytest.fixture(scope="module", autouse=True)
def by_value():
    """Workers cannot import this module, so its functions travel whole."""
    ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])


def test_shards_are_ordinary_indexes_with_one_fit(built):
    assert sorted(shard_ids(built.path)) == sorted(IDS)
    first, second = (bitsieve.open(shard)._snapshot().codec.state for shard in built.path.glob("shard-????"))
    assert all(np.array_equal(first[name], second[name]) for name in first)
    assert {path.name for path in built.path.parent.iterdir()} == {"docs", "parts"}
    assert len(built) == built.info()["rows"] == 1200 and min(built.info()["shard_rows"]) > 540
    assert built.check()["ok"]


def test_search_matches_brute_force(built):
    hits, truth = built.search(QUERIES, recall=1, metadata=True, vectors=True), brute_top(QUERIES, ROWS)
    assert hits.ids.tolist() == IDS[truth].tolist() and not hits.partial
    assert np.allclose(hits.scores, np.take_along_axis(brute_scores(QUERIES, ROWS), truth, 1), atol=1e-5)
    assert [[record["row"] for record in row] for row in hits.metadata] == truth.tolist()
    assert np.array_equal(hits.vectors, ROWS[truth])
    assert built.search(QUERIES[3].tolist(), recall=1, metadata=True).metadata == hits.metadata[3]


@pytest.mark.parametrize("kept", [0, 1, 7, 40])
def test_filters_give_every_match_up_to_k(built, kept):
    hits = built.search(QUERIES, where={"row": {"$lt": kept}}, metadata=True)
    assert hits.ids.tolist() == IDS[brute_top(QUERIES, ROWS[:kept])].tolist()


def test_bad_calls_raise_the_errors_of_one_index(built):
    for call in (
        lambda: built.search(QUERIES[:, :5]),
        lambda: built.search(QUERIES, k=0, partial=True),
        lambda: built.search(QUERIES, where={"row": {"$odd": 1}}),
        lambda: built.add(ROWS[:20], ids=[f"new-{row}" for row in range(19)] + ["doc-5"]),
        lambda: built.upsert(ROWS[:3], ids=["a", "b", "a"]),
        lambda: built.upsert(np.vstack([ROWS[:9], np.full(32, np.nan)]), ids=list("abcdefghij")),
        lambda: built.upsert(ROWS[:2], ids=[1, 2]),
        lambda: built.add(ROWS[:2]),
        lambda: built.delete(where={}),
        lambda: built.get(["doc-1", "absent"]),
    ):
        with pytest.raises(bitsieve.InputError):
            call()
    with pytest.raises(bitsieve.ModelError):
        bitsieve.cluster.open(built.path, model="other")
    assert len(built) == 1200


def test_a_shard_is_refused_to_a_second_host_until_the_first_lets_go(built, tmp_path, monkeypatch):
    from bitsieve.cluster.shard import Shard

    built.search(QUERIES)
    with hosts.claimed(tmp_path / "shard"), hosts.claimed(tmp_path / "shard"):  # as a replica does
        pass
    monkeypatch.setattr("socket.gethostname", lambda: "another")
    with pytest.raises(bitsieve.ClusterError, match="is being served on"):
        Shard(built.path, built._name, 0, 1).read("old", "info")
    with hosts.claimed(tmp_path / "shard"):
        assert len(list(tmp_path.glob("shard.hosts/*@*"))) == 1


def test_bad_sources_leave_nothing(built, tmp_path):
    spoiled = ROWS[:30].copy()
    spoiled[23] = np.nan
    with pytest.raises(bitsieve.InputError, match=r"part-1\.parquet: row 8 contains NaN"):
        bitsieve.cluster.build(tmp_path / "a", write_parts(tmp_path / "parts", table(spoiled), 2), shards=2)
    with pytest.raises(bitsieve.InputError, match="twice"):
        bitsieve.cluster.build(tmp_path / "a", ROWS[:3], ids=[4, 5, 4], shards=2)
    with pytest.raises(bitsieve.StorageError, match="exists"):
        bitsieve.cluster.build(built.path, ROWS, shards=2)
    assert [path.name for path in tmp_path.iterdir()] == ["parts"]


@needs_data
def test_recall_equals_one_index_on_real_rows(tmp_path):
    rows, queries = real("scifact")
    source, truth = write_parts(tmp_path / "parts", table(rows), 4), brute_top(queries, rows)
    cluster = bitsieve.cluster.build(tmp_path / "many", source, shards=2, **PATIENT)
    one = bitsieve.build(tmp_path / "one", rows)
    for target in (0.95, 0.99):
        many, single = (recall(index.search(queries, recall=target).ids, truth) for index in (cluster, one))
        assert many >= target and abs(many - single) <= 0.01
    assert cluster.add(rows[:2]).tolist() == [len(rows), len(rows) + 1]
    cluster.stop()


def test_build_survives_killed_nodes_and_resumes(nodes, tmp_path):
    marker, path = tmp_path / "reading", tmp_path / "docs"

    def hang_once(block):
        with contextlib.suppress(FileExistsError):
            marker.symlink_to(ray.get_runtime_context().get_node_id())
            time.sleep(600)
        return block

    def build():
        blocks = ray.data.from_arrow([documents().slice(start, 600) for start in (0, 600)])
        source = blocks.map_batches(hang_once, batch_format="pyarrow", batch_size=None)
        return bitsieve.cluster.build(path, source, shards=2, **PATIENT)

    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor() as pool:
        patch.setattr("bitsieve.cluster.manifest.Manifest.save", interrupt)
        running = pool.submit(build)
        wait_for(lambda: marker.is_symlink() or running.done())
        nodes.kill(os.readlink(marker))
        wait_for(lambda: list(tmp_path.glob(".docs.building/*/.shard-*.partial")) or running.done())
        for node in list(nodes.ray.worker_nodes):  # one of them is halfway through a shard
            nodes.kill(node.node_id)
        assert isinstance(running.exception(), KeyboardInterrupt), running.exception()
    assert not path.exists()
    kept, lost = sorted(tmp_path.glob(".docs.building/*/shard-????"))
    (kept / "witness").touch()
    shutil.rmtree(lost)
    build().stop()
    assert (path / kept.name / "witness").exists()
    assert sorted(shard_ids(path)) == sorted(IDS)


def test_search_and_writes_survive_killed_nodes(nodes, copy, tmp_path):
    owner, before = copy._crew.owners[0], copy.search(QUERIES).ids.tolist()
    assert node_of(owner) != node_of(copy._crew.owners[1])
    fresh, names = embeddings(40, 32, seed=2), [f"new-{row}" for row in range(40)]
    with ThreadPoolExecutor() as pool:
        stall(owner, marker := tmp_path / "searching")
        running = pool.submit(copy.search, QUERIES)
        wait_for(marker.exists)
        nodes.kill(node_of(owner))
        assert running.result().ids.tolist() == before

        with system.locked(copy.path / "shard-0000" / "lock"):  # holds that shard inside the write
            running = pool.submit(copy.add, fresh, ids=names, metadata=[{"row": -1}] * 40)
            wait_for(lambda: len(copy) > 1200)
            nodes.kill(node_of(owner))
        assert running.result().tolist() == names
    assert sorted(shard_ids(copy.path)) == sorted([*IDS, *names])
    assert np.array_equal(copy.get(names), fresh)


def test_a_write_repeated_after_its_commit_counts_once(copy):
    def die_after(method):
        def patch(shard):
            write = getattr(shard._index("old"), method)
            setattr(shard._index("old"), method, lambda *given: (write(*given), os._exit(1)))

        inside(copy._crew.owners[0], patch)

    names = [f"new-{row}" for row in range(20)]
    die_after("upsert")
    copy.add(ROWS[:20], ids=names)
    assert sorted(shard_ids(copy.path)) == sorted([*IDS, *names])
    die_after("delete")
    assert copy.delete([*names, *names, "absent"]) == 20
    assert copy.delete(where={"row": {"$lt": 10}}) == 10 and copy.delete([]) == 0
    copy.upsert(QUERIES[:1], ids=["doc-50"], metadata=[{"tags": ["a"]}])
    assert copy.get_metadata(["doc-51", "doc-50"]) == [{"row": 51}, {"tags": ["a"]}]
    assert len(copy) == 1190 and "doc-3" not in copy


def test_a_silent_shard_is_an_error_or_marked_unless_a_replica_answers(built, tmp_path, request):
    expected, owner = built.search(QUERIES).ids.tolist(), built._crew.owners[0]
    replicated = bitsieve.cluster.open(built.path, replicas=1, **PATIENT)
    assert replicated._crew.owners == built._crew.owners
    assert [replicated.search(QUERIES).ids.tolist() for _ in range(2)] == [expected] * 2
    stall(owner, tmp_path / "searching")
    request.addfinalizer(lambda: inside(owner, lambda shard: delattr(shard._index("old"), "search")))
    hasty = bitsieve.cluster.open(built.path, timeout=1)
    with pytest.raises(bitsieve.ClusterError, match="shard 0"):
        hasty.search(QUERIES)
    hits = hasty.search(QUERIES, recall=1, partial=True)
    assert hits.partial and hits.missing_shards == (0,)
    assert (
        hits.ids.tolist() == bitsieve.open(built.path / "shard-0001").search(QUERIES, recall=1).ids.tolist()
    )
    assert bitsieve.cluster.open(built.path, replicas=1, timeout=3).search(QUERIES).ids.tolist() == expected


def test_no_query_mixes_models_and_recompression_keeps_results(copy):
    def embed(ids, metadata):
        return NEW_ROWS[[record["row"] for record in metadata]]

    def answers(cluster):
        return cluster.search(QUERIES, recall=1).ids.tolist()

    old, new = (
        np.delete(IDS, 1)[brute_top(QUERIES, np.delete(rows, 1, 0))].tolist() for rows in (ROWS, NEW_ROWS)
    )
    migration = copy.migrate("new", 32)
    assert migration.run(embed, batch=200) == 1200
    copy.upsert(ROWS[:1], ids=["doc-0"], metadata=[{"row": 0}])
    assert migration.pending().tolist() == ["doc-0"]
    with pytest.raises(bitsieve.ModelError, match="1 ids are pending"):
        migration.swap()
    assert migration.run(embed) == 1

    # The swap commits, and its process dies before any shard hears of it.
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(system, "sync_folder", lambda _: (_ for _ in ()).throw(KeyboardInterrupt))
        migration.swap()
    swapped = bitsieve.cluster.open(copy.path, model="new", **PATIENT)
    assert swapped.delete(["doc-1"]) == 1  # now one shard has swapped, and one has not
    assert swapped.info()["migration"]["swapped"] and np.array_equal(swapped.get("doc-2"), NEW_ROWS[2])
    assert answers(copy) == old and answers(swapped) == new and answers(copy) == old
    with pytest.raises(bitsieve.ModelError):
        copy.delete(["doc-2"])
    migration.rollback()
    assert answers(copy) == old and copy.delete([]) == 0
    migration.swap()
    migration.finish()
    with pytest.raises(bitsieve.ModelError):
        copy.search(QUERIES, partial=True)

    final = bitsieve.cluster.open(copy.path, **PATIENT)
    final.recompress(bitsieve.Plan(encoding="int8"))
    assert {bitsieve.open(shard).plan.encoding for shard in copy.path.glob("shard-????")} == {"int8"}
    assert answers(final) == new and final.info()["migration"] is None
