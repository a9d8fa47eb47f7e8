import numpy as np
import pytest
from tuning.examples import report_of, sign_runs

from bitsieve.tuning.dataset import Dataset
from bitsieve.tuning.synthetic import generate


def test_the_data_is_seeded_and_shaped():
    data = generate()
    assert (data.vectors.shape, data.queries.shape, len(data.qrels)) == ((600, 1024), (60, 1024), 60)
    assert np.array_equal(data.vectors, generate().vectors)
    assert np.linalg.norm(data.vectors, axis=1) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_the_data_tells_the_demos_story(seed):
    data = generate(seed)
    runs = sign_runs(data.vectors, data.queries)
    report = report_of(runs, data.qrels, Dataset(data.ids, data.query_ids, 1024))
    signs = {(t.run.plan.dims, t.run.shortlist): t for t in report.trials if t is not report.baseline}
    assert 0.8 < report.baseline.ndcg < 0.95
    assert signs[1024, 0].recall < 0.7 < 0.97 < signs[1024, 0].share
    assert signs[1024, 20].recall > 0.9
    assert signs[1024, 40].recall > 0.99
    assert max(signs[128, 0].recall, signs[128, 0].share) < 0.7
    assert report.chosen.run.code_bytes <= 128
