import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

from earmark.methods.calibration import Calibration
from earmark.methods.events import boundaries, find_events, sliding_windows


def test_calibration_recovers_the_probabilities_behind_ranks():
    rng = np.random.default_rng(0)
    true = rng.beta(0.1, 2, (4_000, 10))
    ranks = true.ravel().argsort().argsort().reshape(true.shape) / true.size
    calibrated = Calibration.fit(rng.random(true.shape) < true, ranks)(ranks)
    assert np.abs(ranks - true).mean() > 0.4
    assert np.abs(calibrated - true).mean() < 0.005


@given(st.integers(0, 10**6), st.integers(1, 60), st.sampled_from([0, 1, 9]), st.sampled_from([1, 30]))
def test_calibration_keeps_every_order_even_if_fitted_on_nonsense(seed, clips, decimals, power):
    rng = np.random.default_rng(seed)
    fitted = Calibration.fit(rng.random((clips, 4)) < 0.3, rng.random((clips, 4)).round(decimals) ** power)
    result = fitted(np.r_[0, 1e-20, 1e-12, np.linspace(0.001, 1, 200)])
    assert (np.diff(result) > 0).all()
    assert (result[0], result[-1]) == (0, 1)
    assert ((fitted.thresholds > 0) & (fitted.thresholds < 1)).all()


def test_each_class_gets_nearly_its_best_threshold():
    rng = np.random.default_rng(0)
    truth = rng.random((3_000, 3)) < [0.2, 0.2, 0]
    scores = (0.25 * truth + [0.1, 0.4, 0.1] + 0.1 * rng.standard_normal(truth.shape)).clip(0, 1)
    fitted = Calibration.fit(truth, scores)
    present = fitted(scores) >= fitted.thresholds
    for label in (0, 1):
        best = max(f1_score(truth[:, label], scores[:, label] >= t) for t in np.arange(0.1, 0.7, 0.02))
        assert f1_score(truth[:, label], present[:, label]) > best - 0.03
    assert present[:, 2].mean() < 0.1


@given(st.lists(st.integers(1, 30), min_size=1, max_size=8), st.integers(1, 20), st.integers(1, 20))
def test_windows_do_not_depend_on_the_blocks_and_cover_everything(blocks, first, second):
    step, size, total = min(first, second), max(first, second), sum(blocks)
    samples = np.arange(total)[:, None]
    found = list(sliding_windows(np.split(samples, np.cumsum(blocks)[:-1]), size, step))
    starts = sorted({*range(0, total - size + 1, step), max(0, total - size)})
    assert [(s, w.tolist()) for s, w in found] == [(s, samples[s : s + size].tolist()) for s in starts]
    times = boundaries(np.array([(start, start + len(window)) for start, window in found]))
    assert (times[0], times[-1]) == (0, total)
    assert (np.diff(times) > 0).all()


def test_events_are_runs_that_reach_the_threshold():
    scores = np.array([[0.9, 0.0], [0.6, 0.3], [0.1, 0.2], [0.5, 0.4]])
    events = find_events(np.array([0, 3, 5, 7, 10]), scores, np.array([0.5, 0.2]))
    assert events == [(0, 5, 0, 0.9), (3, 10, 1, 0.4), (7, 10, 0, 0.5)]
