import numpy as np
import pytest

ROWS = """{
    student = {selection = "all", init_from = "m3", teachers = ["m3"], class_weights = true},
    weighing = {selection = "all", adaptive_weights = true, noisy_step = 0.2},
    weighed = {selection = "trusted"}
}""".replace("\n", "")
FLAGS = {
    "models": ROWS,
    "selections": '{trusted = {method = "adaptive", selectors = ["weighing"]}}',
    "run": "m3,student,weighed",
}


def test_a_folds_validation_labels_change_neither_its_selections_nor_its_weights(project):
    def results(output):
        project.output = project.folder / output  # a new folder, so that nothing is merely reused
        project.run("012", output_dir=output, **FLAGS)
        sheets = [project.table(f"selections/{name}.csv") for name in ("n5000", "trusted")]
        return [
            [sheet[sheet.fold == str(fold)].to_csv(index=False) for sheet in sheets]
            + [project.weights(row, fold) for row in ("m3", "student", "weighed")]
            for fold in (0, 1)
        ]

    project.edit("train_curated.csv", lambda table: table.assign(fold=np.arange(len(table)) % 2))
    before = results("before")
    project.edit("train_curated.csv", lambda table: table.assign(labels=table.labels.where(table.fold != "0", "Siren")))
    after = results("after")
    assert after[0] == before[0]
    assert all(changed != original for changed, original in zip(after[1], before[1], strict=True))


def test_copies_of_a_recording_share_a_fold_and_a_noisy_copy_stays_out_of_it(project):
    first, *others = sorted((project.input / "train_curated").iterdir())
    noisy = sorted((project.input / "train_noisy").iterdir())[0]
    for copy in [*others[:5], noisy]:
        copy.write_bytes(first.read_bytes())
    assert "Found 5 duplicates" in project.run("01")
    (fold,) = set(project.table("folds.csv").fold[:6])
    sheet = project.table("selections/all.csv")
    assert set(sheet.fold[sheet.fname == noisy.name]) == {str(1 - fold), "all"}


@pytest.mark.parametrize("row", ["everything", "pupil"])
def test_a_model_that_saw_every_fold_or_learned_from_one_claims_no_cv(project, row):
    rows = '{everything = {all_data = true, selection = "n5000"}, pupil = {init_from = "everything"}}'
    assert "No CV" in project.run(models=rows, run=row)
    assert project.json("metrics.json")["cv"] is None
    assert len(project.table("submission.csv")) == 12
    assert not (project.output / "oof.csv").exists()
