import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import confusion_matrix, label_ranking_average_precision_score

from earmark.methods.blending import RESCALINGS, Blend
from earmark.methods.diagnosis import confusions, contributions, lost_scores
from earmark.methods.suspects import match_label_shares, rank_suspects
from earmark.report.media import loudest

seeds = st.integers(0, 10_000)


def labelled(seed, clips=60, classes=5, several=0.1):
    rng = np.random.default_rng(seed)
    truth = np.eye(classes, dtype=bool)[np.arange(clips) % classes] | (rng.random((clips, classes)) < several)
    return truth, lambda skill=1: 1 / (1 + np.exp(3 - skill * truth - rng.normal(size=truth.shape)))


def lwlrap(truth, scores):
    return label_ranking_average_precision_score(truth, scores, sample_weight=truth.sum(axis=1))


def test_suspects_are_ranked_by_the_odds_against_their_weakest_label():
    truth = np.array([[1, 0, 0], [1, 0, 0], [1, 1, 0], [1, 0, 0], [1, 1, 1]], bool)
    scores = np.array([[0.01, 0.02, 0], [0.05, 0.9, 0], [0.9, 0, 0.5], [0.001, 0, 0], [0, 0, 0]])
    assert rank_suspects(truth, scores).tolist() == [2, 1, 0]


@given(seeds)
def test_wrong_labels_are_found_even_when_the_model_shuns_a_class(seed):
    truth, model = labelled(seed, clips=200, several=0)
    given_labels, scores = truth.copy(), model(skill=8) * [1e-6, 1, 1, 1, 1]
    given_labels[:10] = np.roll(truth[:10], 1, axis=1)
    assert np.mean(rank_suspects(given_labels, scores)[:10] < 10) <= 0.8
    assert set(rank_suspects(given_labels, match_label_shares(given_labels, scores))[:10]) == set(range(10))


@given(seeds)
def test_a_clip_loses_what_perfect_scores_for_it_would_gain(seed):
    truth, model = labelled(seed, clips=15)
    scores = model()
    by_clip, by_class = lost_scores("lwlrap", truth, scores)
    assert by_class.sum() == pytest.approx(1 - lwlrap(truth, scores))
    assert by_clip[0] == pytest.approx(lwlrap(truth, np.vstack([truth[:1], scores[1:]])) - lwlrap(truth, scores))


@given(seeds)
def test_confusions_of_single_labels_are_the_confusion_matrix(seed):
    truth, model = labelled(seed, several=0)
    scores = model()
    matrix = confusion_matrix(truth.argmax(axis=1), scores.argmax(axis=1))
    assert confusions(truth, scores) == {pair: n for pair, n in np.ndenumerate(matrix) if n and pair[0] != pair[1]}


@pytest.mark.parametrize("rescale", RESCALINGS)
def test_a_member_adds_what_a_blend_without_it_lacks(rescale):
    truth, model = labelled(0)
    members = [model(skill) for skill in (2, 1, 0)]
    blended = [lwlrap(truth, Blend.fit(rescale, some)(some)) for some in (members, members[1:], members[:2])]
    first, _, last = (gain for gain, _ in contributions("lwlrap", truth, members, Blend.fit(rescale, members)))
    rounding = 0.005 if rescale == "rank" else 1e-9  # it decides between ranks with the same sum
    assert (first, last) == pytest.approx((blended[0] - blended[1], blended[0] - blended[2]), abs=rounding)


def test_a_long_clip_is_played_where_it_sounds():
    assert loudest(np.array([0, 1, 0, 0, 2, -3, 2, 0, 0.0]), 3).tolist() == [2, -3, 2]
