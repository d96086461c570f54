import numpy as np
import pandas as pd
from helpers import SHARED, needs_shared
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components

from earmark.data.layouts import read_layout
from earmark.methods.folds import NO_FOLD, assign_folds, link_groups


@given(keys=st.lists(st.tuples(*[st.sampled_from(["", *"abcdefgh"])] * 2), min_size=1, max_size=20))
def test_linked_groups_are_the_connected_components(keys):
    linked = np.array([[any(x and x == y for x, y in zip(a, b, strict=True)) for a in keys] for b in keys])
    expected, groups = connected_components(linked)[1], link_groups(*zip(*keys, strict=True))
    np.testing.assert_array_equal(groups[:, None] == groups, expected[:, None] == expected)


@given(seed=st.integers(0, 999), n_folds=st.integers(2, 6))
def test_groups_stay_whole_and_old_clips_keep_their_folds(seed, n_folds):
    rng = np.random.default_rng(seed)
    truth, groups = rng.random((80, 6)) < 0.25, np.unique(rng.integers(40, size=80), return_inverse=True)[1]
    folds = assign_folds(truth, groups, n_folds, seed=seed)
    assert set(folds) == set(range(n_folds))
    assert all(len(set(folds[groups == group])) == 1 for group in groups)
    fixed = np.where(np.arange(80) < 50, folds, NO_FOLD)
    np.testing.assert_array_equal(assign_folds(~truth, groups, n_folds, seed=seed + 1, fixed=fixed)[:50], folds[:50])


def test_a_class_with_fewer_clips_than_folds_is_spread_out():
    truth = np.eye(2, dtype=bool)[[0] * 20 + [1] * 3]
    assert len(set(assign_folds(truth, np.arange(23), 5, seed=0)[20:])) == 3


@needs_shared
def test_the_competitions_classes_are_balanced():
    truth = pd.read_csv(SHARED / "fsdkaggle2019/train_curated.csv").labels.str.get_dummies(",").to_numpy(bool)
    folds = assign_folds(truth, np.arange(len(truth)), 5, seed=0)
    per_fold = np.stack([truth[folds == fold].sum(axis=0) for fold in range(5)])
    assert np.ptp(per_fold, axis=0).max() <= 2
    assert np.ptp(np.bincount(folds)) <= 20


@needs_shared
def test_no_tau_location_falls_on_both_sides_of_a_fold():
    meta = pd.read_csv(SHARED / "tau2019/meta.csv", sep="\t")
    truth = meta.scene_label.str.get_dummies().to_numpy(bool)
    folds = assign_folds(truth, link_groups(meta.identifier.tolist()), 4, seed=0)
    assert meta.assign(fold=folds).groupby("identifier").fold.nunique().max() == 1
    assert np.abs(pd.crosstab(folds, meta.scene_label).to_numpy() / 360 - 1).max() < 0.1

    clips = pd.DataFrame(read_layout(SHARED / "tau2019").clips)
    assert clips.split.value_counts().to_dict() == {"curated": 9_185, "test": 4_185}
    assert clips.group.tolist() == meta.set_index("filename").identifier[clips.fname].tolist()
    assert clips.groupby("group").split.nunique().max() == 1
