"""One contract for every encoding, and what is particular to each."""

import numpy as np
import pytest
from support import embeddings

from bitsieve import InputError, Plan
from bitsieve.codes.codec import Codec, code_bytes
from bitsieve.codes.registry import ENCODINGS, make_encoding, resolve

# A plan, and the share of Gaussian rows' variance that its error may be.
CONTRACTS = [
    (Plan("float32"), 1e-12),
    (Plan("float16"), 1e-6),
    (Plan("int8"), 2e-4),
    (Plan("binary"), 0.45),
    (Plan("rabitq"), 0.65),
    (Plan("rabitq", bits=2), 0.15),
    (Plan("rabitq", bits=5), 0.005),
    (Plan("rabitq", bits=8), 2e-4),
    (Plan("pq"), 0.6),
    (Plan("pq", bits=8), 0.55),
    (Plan("nested", code_bytes=16), 0.6),
    (Plan("nested", code_bytes=56), 0.012),
]


def fitted(plan, rows):
    encoding = make_encoding(resolve(plan, rows.shape[1], 0))
    encoding.fit(rows)
    return encoding


def gaussian(count, width, seed=0):
    return np.random.default_rng(seed).standard_normal((count, width), np.float32)


def test_every_encoding_has_a_contract():
    assert {plan.encoding for plan, _ in CONTRACTS} == set(ENCODINGS)


@pytest.mark.parametrize(("plan", "error"), CONTRACTS, ids=lambda value: getattr(value, "encoding", ""))
class TestContract:
    def test_unseen_rows_come_back_within_the_error(self, plan, error):
        encoding, rows = fitted(plan, gaussian(3000, 96)), gaussian(300, 96, seed=1)
        codes, scales = encoding.encode(rows)
        assert (codes.shape, codes.dtype, scales.dtype) == ((300, encoding.code_bytes), np.uint8, np.float32)
        assert np.mean((encoding.decode(codes, scales) - rows) ** 2) <= error

    def test_a_code_depends_only_on_its_row_and_the_stored_state(self, plan, error):
        rows = gaussian(400, 64)
        encoding, again = fitted(plan, rows), make_encoding(resolve(plan, 64, 0))
        again.state = {name: array.copy() for name, array in encoding.state.items()}
        np.testing.assert_array_equal(again.encode(rows[7:9])[0], encoding.encode(rows)[0][7:9])

    @pytest.mark.parametrize("size", [0, 1e-18, 1e12])
    def test_extreme_rows_stay_finite(self, plan, error, size):
        encoding, rows = fitted(plan, gaussian(1, 64)), gaussian(5, 64, seed=2) * np.float32(size)
        assert np.isfinite(encoding.decode(*encoding.encode(rows))).all()


def test_plain_signs_are_numpys_bytes():
    rows = gaussian(50, 100)
    codec = Codec.fit(Plan("binary", center=False, rotate=False), "cosine", gaussian(300, 100, seed=3) + 5)
    np.testing.assert_array_equal(codec.encode(rows).view(np.uint8)[:, :13], np.packbits(rows > 0, axis=1))


def test_float16_saturates():
    encoding = fitted(Plan("float16"), gaussian(1, 2))
    assert encoding.decode(*encoding.encode(np.array([[1e9, -1e9]], np.float32))).tolist() == [
        [65504, -65504]
    ]


@pytest.mark.parametrize(
    ("plan", "size"),
    [(Plan(), 132), (Plan("int8"), 1028), (Plan("binary", dims=256), 32), (Plan("float16"), 2048)],
)
def test_code_sizes(plan, size):
    assert code_bytes(resolve(plan, 1024, 0), "cosine") == size


@pytest.mark.parametrize("bits", [1, 2, 4])
def test_rabitq_estimates_are_unbiased(bits):
    rows = gaussian(4000, 256)
    queries = rows + gaussian(4000, 256, seed=1)
    encoding = fitted(Plan("rabitq", bits=bits), rows)
    estimates = np.vecdot(queries, encoding.decode(*encoding.encode(rows)))
    assert estimates.mean() / np.vecdot(queries, rows).mean() == pytest.approx(1, abs=0.004)


@pytest.mark.parametrize("encoding", ["binary", "pq"])
def test_a_learned_rotation_lowers_the_error(encoding):
    rows = embeddings(3000, 64) * np.arange(1, 65, dtype=np.float32) ** -0.5

    def error(rotate):
        codec = Codec.fit(Plan(encoding, rotate=rotate), "l2", rows)
        return np.mean((codec.decode(codec.encode(rows), np.zeros(len(rows), int)) - rows) ** 2)

    assert error("learned") < 0.9 * error(True)


@pytest.mark.parametrize(
    ("plan", "cause"),
    [
        (Plan("hnsw"), "unknown encoding"),
        (Plan("int8", bits=4), "bits applies to"),
        (Plan("rabitq", bits=9), "from 1 to 8"),
        (Plan("pq", bits=5), "4 or 8"),
        (Plan("pq", code_bytes=64), "at most 32"),
        (Plan(dims=65), "only 64"),
    ],
)
def test_impossible_plans_name_the_cause(plan, cause):
    with pytest.raises(InputError, match=cause):
        resolve(plan, 64, 1000)
