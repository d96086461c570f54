"""Teachers, smoothed targets, fitted blend weights and the length of training."""

import numpy as np
import pytest
import torch
from helpers import model
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from test_training import training
from torch.nn import functional

from earmark.base.errors import UserError
from earmark.engine.checkpoints import load_network
from earmark.engine.feed import Step
from earmark.methods.blending import cross_fit, fit_weights
from earmark.methods.selection import relabel

PLAIN = {"mixup": 0, "frequency_masks": 0, "time_masks": 0, "loss": "softmax"}


def opinions(seed, skills, clips=600):
    rng = np.random.default_rng(seed)
    truth = np.eye(8, dtype=bool)[rng.integers(8, size=clips)]
    return truth, [softmax(skill * truth + rng.normal(size=truth.shape), axis=1) for skill in skills]


@given(seed=st.integers(0, 999), skills=st.lists(st.floats(-1, 2), min_size=1, max_size=4))
def test_blend_weights_are_the_likeliest(seed, skills):
    truth, members = opinions(seed, [1.5, *skills], clips=200)
    equal = np.full(len(members), 1 / len(members))

    def loss(weights):
        blended = log_softmax(np.tensordot(weights, np.log(members), 1), axis=1)
        return -blended[truth].sum() + np.square(weights - equal).sum() / 2

    best = minimize(loss, equal, bounds=[(0, None)] * len(members)).x
    np.testing.assert_allclose(fit_weights(members, truth), best / best.sum(), atol=5e-3)


def test_a_folds_labels_do_not_shape_its_blended_scores():
    truth, members = opinions(0, [2, 0.5])
    folds, changed = np.arange(len(truth)) % 3, truth.copy()
    changed[folds == 0] = np.roll(truth[folds == 0], 1, axis=1)
    (_, before), (_, after) = (cross_fit("weighted", members, labels, folds) for labels in (truth, changed))
    np.testing.assert_array_equal(before[folds == 0], after[folds == 0])
    assert not np.allclose(before[folds == 1], after[folds == 1])


def test_soft_labels_do_not_depend_on_how_timid_a_teacher_is_and_gain_from_a_second():
    truth, (first, second) = opinions(0, [1.5, 1.5], clips=3_000)
    given = np.where(np.arange(3_000)[:, None] % 5 < 2, np.random.default_rng(1).permutation(truth), truth)
    alone = relabel(given, [first])
    np.testing.assert_allclose(relabel(given, [softmax(np.log(first) / 2, axis=1)]), alone, atol=1e-4)
    assert relabel(given, [first, second])[truth].mean() > alone[truth].mean() + 0.05


def test_label_smoothing_equals_torchs(project):
    project.run("0")
    run, seen = training(project, label_smoothing=0.3, **PLAIN), []
    run.network.register_forward_hook(lambda _module, _inputs, outputs: seen.append(outputs[0][0].detach()))
    rows = torch.arange(8)
    loss = run.learner.step(Step(rows, rows[:0]), 1e-3)
    labels = run.feed.curated_targets[rows].float()
    expected = functional.cross_entropy(seen[0], labels / labels.sum(dim=1, keepdim=True), label_smoothing=0.3)
    torch.testing.assert_close(loss, expected)


def test_a_distilled_students_targets_are_its_teachers_opinion_of_the_mixed_crop(project):
    project.run("02", run="m3_curated", **PLAIN)
    teacher = load_network(project.unit_folder("m3_curated") / "last.safetensors").eval()
    student = "{m3={teachers=['m3_curated'],distil=1,power_mix=1,seed=1}}"
    run, rows = training(project, models=student, **PLAIN), torch.arange(8)
    batch = run.learner.batch(Step(rows, rows[:0]))
    decibels = batch.inputs * run.network.deviation + run.network.mean
    torch.testing.assert_close(batch.targets, teacher(teacher.normalise(decibels))[0][0].softmax(-1), atol=1e-4, rtol=0)


def test_distilling_needs_teachers_with_the_same_features(project):
    project.run("0", feature_sets="{other={hop_length=500}}")
    with pytest.raises(UserError, match="Name them in TEACHERS"):
        project.run("2", run="m3_curated", distil=1)
    with pytest.raises(UserError, match="other features"):
        project.run("2", run="s", models="{s={features='other',teachers=['m3_curated'],distil=1}}")


def test_epochs_shrink_with_the_square_root_of_the_data_and_never_grow(project):
    config = model(epochs=40, fewer_epochs_past=1_000)
    assert [config.epochs_for(clips) for clips in (10, 1_000, 4_000, 25_000, 10**8)] == [40, 40, 20, 8, 1]
    assert "epoch 2/2" in project.run("02", run="m3_curated", folds=0, epochs=4, fewer_epochs_past=6)


def test_a_row_on_all_the_data_gets_every_fold_of_its_teachers_even_in_a_trial(project):
    rows = "{teacher={selection='all'},student={selection='all',all_data=true,teachers=['teacher'],distil=0.5}}"
    assert "teacher fold 1" in project.run(models=rows, run="student", folds=0, rounds=0, epochs=1)
    assert project.json("metrics.json")["cv"] is None
