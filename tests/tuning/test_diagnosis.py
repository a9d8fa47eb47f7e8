import numpy as np
import pytest

from bitsieve.tuning import diagnosis
from bitsieve.tuning.diagnosis import diagnose


@pytest.fixture
def noise():
    return np.random.default_rng(0).standard_normal((1000, 128))


@pytest.mark.parametrize("metric", ["cosine", "dot", "l2"])
def test_a_prefix_leads_only_when_dimensions_are_ordered(noise, metric):
    for scale, least, most in [(1, -0.05, 0.05), (0.97 ** np.arange(128), 0.3, 1)]:
        cuts = diagnose(noise[100:] * scale, noise[:100] * scale, metric=metric).truncations
        assert [cut.dims for cut in cuts] == [64, 32, 16]
        assert all(least < cut.prefix_recall - cut.random_recall < most for cut in cuts)


def test_a_common_direction_wastes_the_bits_that_it_fixes(noise):
    assert "Centre" not in diagnose(noise, noise).sentences()["Common direction"]
    noise[:, :32] += 6
    found = diagnose(noise, noise)
    assert found.common_direction == pytest.approx(32 * 36 / (32 * 36 + 128), abs=0.01)
    assert (found.wasted_bits, found.wasted_bits_centred) == pytest.approx((32, 0), abs=0.5)
    assert "waste 32 of 128 sign bits" in found.sentences()["Common direction"]


def test_uneven_variance(noise):
    noise[:, :4] *= 100
    found = diagnose(noise, noise, metric="l2")
    assert found.top_tenth_variance > 0.99
    assert found.directions_for_90 == 4


def test_exact_and_near_duplicates_are_told_apart(noise):
    found = diagnose(np.vstack([noise[:300], noise[:7], noise[200:300] + 1e-3]), noise)
    assert (found.duplicates, found.near_duplicates) == (7, 0.5)


def test_the_sample_spans_a_sorted_corpus(noise, monkeypatch):
    monkeypatch.setattr(diagnosis, "SAMPLE_ROWS", 200)
    noise[:500] += 5
    noise[500:] -= 5
    found = diagnose(noise, noise)
    assert found.rows == 200
    assert found.common_direction < 0.05


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rows", [np.ones((1, 3)), np.zeros((5, 64), ">f2")])
def test_degenerate_rows_give_finite_sentences(rows):
    assert "nan" not in " ".join(diagnose(rows, rows, metric="dot").sentences().values())
