import pandas as pd
import pytest
from helpers import write_noise, write_tau

from earmark.base.errors import UserError
from earmark.runs.corrections import applied_corrections, checksum, require_applied
from earmark.runs.dataset import Dataset


def labels(project):
    table = Dataset(project.output).table
    return dict(zip(table.fname, table.labels.map(",".join), strict=True))


def first_clips(project, split="curated"):
    return pd.read_csv(project.input / f"train_{split}.csv").to_numpy().tolist()


def save(project, text):
    (project.folder / "corrections.csv").write_bytes(text.encode())


@pytest.mark.parametrize(
    "text",
    [
        'fname,labels,drop\n{0}.wav,"Bell,Hiss",\n{1}.wav,,yes\n',
        "\ufeffMine\r\n\r\nFile Name;Label;Drop;Note\r\n{0};hiss, BELL;FALSE;loud\r\n;;;\r\n{1}.WAV;Beep;TRUE;\r\n",
        "split\tfname\tlabels\tdrop\nCurated\t{0}.wav\tBell,Hiss\nCURATED\t{0}.wav\tBell,Hiss\ntrain_noisy\t{1}.wav\t\tx\n",
    ],
)
def test_corrections_apply_however_they_were_saved(project, text):
    project.run("0")
    curated, noisy = first_clips(project)[0][0], first_clips(project, "noisy")[0][0]
    expected, folds = labels(project) | {curated: "Bell,Hiss"}, project.table("folds.csv").fold
    del expected[noisy]
    save(project, text.format(curated[:-4], noisy[:-4]))
    assert "1 relabelled, 1 dropped" in project.run("0")
    assert labels(project) == expected
    assert project.table("folds.csv").fold.equals(folds)


def test_a_faulty_row_is_named_and_changes_nothing(project):
    project.run("0")
    before, (name, label) = labels(project), first_clips(project)[0]
    other = "Bell,Hiss,Siren"
    for rows, message in [
        ("elsewhere.wav,Bell", "line 2, names elsewhere.wav, which is no training clip.*other data"),
        (f"{project.table(project.input / 'sample_submission.csv').fname[0]},Bell", "no training clip"),
        (f"{name},Bel", "line 2.*Did you mean Bell"),
        (f"{name},", "line 2, has no label"),
        (",Bell", "line 2, has no file name"),
        (f"{name},Bell,perhaps", "perhaps under drop"),
        (f"{name},Bell,,,train", "train under split"),
        (f'{name},"Bell,Beep",,"{other}"', f"was labelled {other}, but the input has {label}"),
        (f"{name},Bell\n{name},Hiss", "line 3, corrects .* a second time"),
        ("\n".join(f"{clip},,yes" for clip, _ in first_clips(project)), "drops every curated clip"),
    ]:
        save(project, f"fname,labels,drop,was,split\n{rows}\n")
        with pytest.raises(UserError, match=message):
            project.run("0")
    assert labels(project) == before
    with pytest.raises(UserError, match="corections.csv does not exist"):
        project.run("0", corrections="corections.csv")


def test_other_data_with_the_same_names_and_labels_is_not_relabelled(project):
    project.run("0")
    clip = Dataset(project.output).clips["curated"].iloc[0]
    save(project, f'fname,labels,checksum\n{clip.fname},"Bell,Hiss,Siren",{checksum(clip.audio)}\n')
    assert "1 relabelled" in project.run("0")
    write_noise(project.input / "train_curated" / clip.fname, seed=0)
    with pytest.raises(UserError, match="corrects another recording"):
        project.run("0")
    assert "Applied" not in project.run("0", corrections="")


def test_a_name_in_both_splits_needs_its_split(project):
    name = first_clips(project)[0][0]
    write_noise(project.input / "train_noisy" / name, seed=0)
    project.edit("train_noisy.csv", lambda table: pd.concat([table, pd.DataFrame({"fname": [name], "labels": "Bell"})]))
    save(project, f"fname,labels\n{name},Hiss\n")
    with pytest.raises(UserError, match="could mean .*curated.*noisy"):
        project.run("0")
    save(project, f"fname,labels,split\n{name},Hiss,noisy\n")
    project.run("0")
    table = Dataset(project.output).table
    assert table.labels[table.fname == name].map(",".join).tolist() == [first_clips(project)[0][1], "Hiss"]


def test_later_stages_notice_a_new_or_edited_file(project):
    project.run("0")
    require_applied(Dataset(project.output).manifest)
    save(project, f"fname,labels\n{first_clips(project)[0][0]},Bell\n")
    with pytest.raises(UserError, match="not been applied. Run 00_"):
        require_applied(Dataset(project.output).manifest)
    project.run("0")
    require_applied(Dataset(project.output).manifest)
    save(project, f"fname,labels\n{first_clips(project)[0][0]},Hiss\n")
    with pytest.raises(UserError, match="corrections.csv.*Run 00_"):
        project.run("1")


def test_corrections_that_were_saved_over_can_be_had_back(project):
    (first, _), (second, _) = first_clips(project)[:2]
    save(project, f'fname,labels\n{first},"Bell,Hiss,Siren"\n')
    project.run("0")
    [copy] = (project.output / "corrections").iterdir()
    save(project, f"fname,labels\n{second},Bell\n")
    printed = project.run("0")
    assert f"1 correction of the last run ({first})" in printed
    assert copy.name in printed
    project.run("0", corrections=str(copy))
    assert labels(project)[first] == "Bell,Hiss,Siren"


def test_a_correction_waits_while_its_clip_is_in_drop(project):
    name = first_clips(project)[0][0]
    save(project, f"fname,labels\n{name},Bell\n")
    project.run("0", drop=name)
    assert name not in labels(project)
    assert [row["fname"] for row in applied_corrections(project.output, Dataset(project.output).manifest)] == [name]


def test_a_scene_keeps_one_label(project):
    name = write_tau(project.folder / "tau").filename[0]
    save(project, f'fname,labels\n{name},"bus,park"\n')
    with pytest.raises(UserError, match="one scene"):
        project.run("0", input_dir="tau")
