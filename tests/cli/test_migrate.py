from pathlib import Path

import numpy as np
import pytest
from support import embeddings


@pytest.fixture
def started(built):
    np.save("new.npy", embeddings(300, 8, 1))
    np.save("one-old.npy", np.ones((1, 16)))
    np.save("one-new.npy", np.ones((1, 8)))
    Path("one.txt").write_text("doc-7\n")
    assert built("migrate start docs.idx --model new --dim 8 --encoding int8 --json").json["pending"] == 300
    return built


def test_a_list_made_before_a_rewrite_cannot_fill_that_id(started):
    listed = started("migrate pending docs.idx")
    assert listed.out == Path("ids.txt").read_text()
    started("upsert docs.idx one-old.npy --ids one.txt")
    later = started("migrate pending docs.idx --json").json  # listing again must not bless the first list
    for option in ("--as-of " + listed.err.split()[-1], ""):
        assert (
            started(f"migrate backfill docs.idx new.npy --ids ids.txt --json {option}").json["pending"] == 1
        )
    assert "1 ids are pending" in started("migrate swap docs.idx").status
    done = started(
        f"migrate backfill docs.idx one-new.npy --ids one.txt --as-of {later['as_of']} --json"
    ).json
    assert (done["stored"], done["pending"]) == (1, 0)


def test_swap_roll_back_and_finish(started):
    started("migrate backfill docs.idx new.npy --ids ids.txt")
    Path("qrels.tsv").write_text("".join(f"{i}\tdoc-{i}\t1\n" for i in range(20)))
    np.save("good.npy", np.load("new.npy")[:20])
    np.save("bad.npy", np.load("new.npy")[20:40])
    judged = "migrate swap docs.idx --json --qrels qrels.tsv --old-queries queries.npy --new-queries"
    assert "would fall" in started(judged, "bad.npy").status
    assert started(judged, "good.npy").json["swapped"]
    dual = "migrate upsert docs.idx one-old.npy one-new.npy --ids one.txt --json"
    assert started(dual).json["pending"] == 0
    assert not started("migrate rollback docs.idx --json").json["swapped"]
    assert started("search docs.idx one-old.npy --model old --json").json["ids"][0] == "doc-7"
    started("migrate swap docs.idx")
    assert started("migrate finish docs.idx --json").json == {"model": "new", "dropped": "old"}
    info = started("info docs.idx --json").json
    assert (info["dim"], info["plan"]["encoding"], info["migration"]) == (8, "int8", None)


def test_finish_throws_a_backfill_away_only_when_told_to(started):
    assert "--abandon" in started("migrate finish docs.idx").status
    assert started("migrate finish docs.idx --abandon --json").json == {"model": "old", "dropped": "new"}
