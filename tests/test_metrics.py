import numpy as np
import pandas as pd
import pytest
from helpers import SHARED, needs_shared
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

from earmark.methods import metrics


@given(seed=st.integers(0, 9_999), classes=st.integers(2, 12), levels=st.sampled_from([2, 5, 1_000_000]))
def test_lwlrap_equals_scikit_learns_with_ties_and_unlabelled_clips(seed, classes, levels):
    rng = np.random.default_rng(seed)
    truth, scores = rng.random((30, classes)) < 0.3, rng.integers(levels, size=(30, classes)) / levels
    expected = reference.label_ranking_average_precision_score(truth, scores, sample_weight=truth.sum(axis=1))
    assert metrics.score("lwlrap", truth, scores) == pytest.approx(expected)


@needs_shared
def test_lwlrap_of_a_real_models_predictions():
    scores = pd.read_csv(SHARED / "fsdkaggle2019/predictions_497.csv", index_col="fname")
    labels = pd.read_csv(SHARED / "fsdkaggle2019/train_curated.csv", index_col="fname").labels.str.get_dummies(",")
    truth = labels.loc[scores.index, scores.columns].to_numpy(bool)
    assert metrics.score("lwlrap", truth, scores.to_numpy()) == pytest.approx(0.848685, abs=1e-6)


def test_accuracy_its_error_and_the_losses_equal_scikit_learns():
    rng = np.random.default_rng(0)
    labels, scores = rng.integers(4, size=200), rng.dirichlet(np.ones(4), 200)
    truth, right = np.eye(4, dtype=bool)[labels], scores.argmax(axis=1) == labels
    assert metrics.score("accuracy", truth, scores) == pytest.approx(right.mean())
    assert metrics.standard_error("accuracy", truth, scores) == pytest.approx(right.std(ddof=1) / 200**0.5)
    sums, counts = metrics.class_totals("accuracy", truth, scores)
    np.testing.assert_allclose(sums / counts, reference.recall_score(labels, scores.argmax(axis=1), average=None))
    assert metrics.cross_entropy(truth, scores).mean() == pytest.approx(reference.log_loss(labels, scores))
    assert metrics.log_loss(truth, scores).mean() == pytest.approx(
        4 * reference.log_loss(truth.ravel(), scores.ravel())
    )


def test_a_hard_class_gets_the_larger_weight():
    truth, scores = np.eye(2, dtype=bool), np.array([[0.9, 0.1], [0.9, 0.1]])
    inverse = np.array([2 / (1 + 0.75), 2 / (0.5 + 0.75)])  # each class's score, and one label at the overall 0.75
    np.testing.assert_allclose(metrics.inverse_lwlrap_weights(truth, scores), inverse / inverse.mean())


def test_the_paired_bootstrap_has_the_textbook_spread():
    rng = np.random.default_rng(0)
    labels, first = rng.integers(4, size=500), rng.random((500, 4))
    truth = np.eye(4, dtype=bool)[labels]
    second = first + 0.1 * truth + 0.1 * rng.normal(size=first.shape)
    gains = (second.argmax(axis=1) == labels).astype(float) - (first.argmax(axis=1) == labels)
    draws = metrics.paired_bootstrap("accuracy", truth, first, second)
    assert (draws.mean(), draws.std()) == pytest.approx((gains.mean(), gains.std() / 500**0.5), rel=0.05)
