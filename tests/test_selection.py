import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from earmark.methods.selection import above_threshold, best_by_loss, relabel


@given(seed=st.integers(0, 999), n=st.integers(0, 50), cap=st.integers(0, 6))
def test_selection_equals_a_plain_loop(seed, n, cap):
    rng = np.random.default_rng(seed)
    truth, losses = rng.random((40, 4)) < 0.3, rng.random(40)
    best = sorted((clip for clip in range(40) if truth[clip].sum() == 1), key=lambda clip: losses[clip])[:n]
    expected = [clip for label in range(4) for clip in [c for c in best if truth[c, label]][: cap or None]]
    assert np.flatnonzero(best_by_loss(truth, losses, n=n, cap=cap)).tolist() == sorted(expected)


def test_n_below_one_is_a_share():
    assert best_by_loss(np.eye(8, dtype=bool), np.arange(8.0), n=0.25, cap=0).tolist() == [True] * 2 + [False] * 6


def test_the_threshold_is_relative_to_the_mean_and_skips_unseen_clips():
    assert above_threshold(np.array([0.01, 0.02, 0.06, np.nan]), 1.0).tolist() == [False, False, True, False]


def test_relabelling_finds_each_classs_noise_and_beats_both_its_sources():
    rng = np.random.default_rng(0)
    true = rng.integers(10, size=4_000)
    given = np.where(rng.random(4_000) < 0.4, rng.integers(5, size=4_000), true)  # only labels 0 to 4 are ever wrong
    teacher = np.exp(1.5 * (1.5 * np.eye(10)[true] + rng.normal(size=(4_000, 10))))
    soft = relabel(np.eye(10, dtype=bool)[given], [teacher / teacher.sum(axis=1, keepdims=True)])
    np.testing.assert_allclose(soft.sum(axis=1), 1, atol=1e-5)
    assert (soft.argmax(axis=1) == true).mean() > max(
        (given == true).mean(), (teacher.argmax(axis=1) == true).mean()
    ) + 0.05
    trust = soft[np.arange(4_000), given]
    assert trust[given >= 5].mean() > 0.9
    assert abs(trust[given < 5].mean() - (given == true)[given < 5].mean()) < 0.05
