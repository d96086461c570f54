import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import gmean, rankdata
from sklearn.preprocessing import minmax_scale

from earmark.methods.blending import RESCALINGS, TAIL, Blend, correlations, least_correlated


def members(seed, clips=50):
    return list(np.random.default_rng(seed).uniform(0.2, 0.8, (3, clips, 4)))


def test_each_rescaling_equals_its_reference():
    scores = members(0)
    expected = {
        "rank": np.mean([(rankdata(member, axis=0) - 1) / 49 for member in scores], axis=0),
        "minmax": np.mean([minmax_scale(member) for member in scores], axis=0),
        "none": np.mean(scores, axis=0),
        "geometric": gmean(scores, axis=0),
    }
    for name in RESCALINGS:
        np.testing.assert_allclose(Blend.fit(name, scores)(scores), expected[name], atol=1.01 * TAIL)


@pytest.mark.parametrize("rescale", RESCALINGS)
@given(seed=st.integers(0, 999))
def test_a_clips_score_ignores_the_rest_of_the_batch(rescale, seed):
    blend, new = Blend.fit(rescale, members(seed)), members(seed + 1)
    np.testing.assert_allclose(blend([member[:1] for member in new]), blend(new)[:1], rtol=1e-12)


@pytest.mark.parametrize("rescale", ["rank", "minmax"])
def test_scores_beyond_the_fitted_range_keep_their_order(rescale):
    new = np.array([0, 1e-9, 1e-4, 0.1, 0.5, 0.9, 0.999, 1]).repeat(4).reshape(-1, 4)
    result = Blend.fit(rescale, members(0)[:1])([new])
    assert (np.diff(result, axis=0) > 0).all()
    assert result.min() >= 0
    assert result.max() <= 1


def test_a_near_copy_is_chosen_last():
    first, second, third = members(0)
    assert sorted(least_correlated(correlations([first, first + 0.01 * second, second, third]), 0, 3)) == [0, 2, 3]
