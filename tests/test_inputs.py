"""Tables and layouts as people really keep them."""

import csv
import io
import shutil
import unicodedata
import zipfile

import pytest
from helpers import write_noise, write_tau
from hypothesis import given
from hypothesis import strategies as st

from earmark.base.errors import UserError
from earmark.base.tables import read_table
from earmark.data.clips import FNAME, LABELS
from earmark.data.layouts import read_layout
from earmark.data.sources import Source

CLEAN = 'fname,labels\na.wav,"Bark,NA"\n007.wav,Bark\nc.wav,None\n'


def labels_of(folder):
    return {clip.source.path.rsplit("/", 1)[1]: clip.labels for clip in read_layout(folder).clips}


@pytest.fixture
def folder(tmp_path):
    for seed, name in enumerate(["a", "007", "c"]):
        write_noise(tmp_path / f"train_curated/{name}.wav", seed=seed, seconds=0.01)
    return tmp_path


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "My labels, 2019\n\n" + CLEAN.replace("\n", "\n,\n\n"),
        "sep=;\nFname;Labels;\na.wav;Bark,NA;\n007.wav;Bark;\nc.wav;None;\n",
        "Label\tFile Name\nBark; NA\tA.WAV\n bark \t007\nNone\ttrain_curated\\c.wav\nBark\ta.wav",
        ',fname,labels\n0, a.wav, "NA, Bark"\n1,007.wav,Bark\n2,c.wav,None\n',
    ],
)
def test_a_messy_table_reads_like_a_clean_one(folder, text):
    (folder / "Train_Curated.CSV").write_bytes(text.encode())
    assert labels_of(folder) == {"a.wav": ("Bark", "NA"), "007.wav": ("Bark",), "c.wav": ("None",)}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace('"', "").encode(), "line 2, has more cells than the header"),
        (CLEAN.replace("None", "").encode(), "line 4, has no label"),
        (CLEAN.replace('NA"', "NA").encode(), "line 2, opens a quote"),
        (CLEAN.replace('NA"', "NA").replace("None", 'None"').encode(), "stray quote"),
        (CLEAN.replace("fname,labels\n", "").encode(), "no header row"),
        (CLEAN.encode("utf-16"), "Save it as CSV UTF-8"),
        (b"", "no header row"),
    ],
)
def test_an_ambiguous_table_names_the_cause(folder, content, message):
    (folder / "train_curated.csv").write_bytes(content)
    with pytest.raises(UserError, match=f"train_curated.csv.*{message}"):
        read_layout(folder)


CELLS = st.text('ab ,;|\t"é7', min_size=1).map(str.strip).filter(bool)


@given(rows=st.lists(st.lists(CELLS, min_size=2, max_size=2), max_size=5), separator=st.sampled_from(",;\t|"))
def test_any_cells_survive_any_separator(tmp_path_factory, rows, separator):
    text, path = io.StringIO(), tmp_path_factory.getbasetemp() / "table.csv"
    csv.writer(text, delimiter=separator).writerows([["fname", "labels"], *rows])
    path.write_bytes(text.getvalue().encode())
    assert read_table(path, FNAME | LABELS).rows == rows


def test_an_unknown_label_is_named_with_its_line_and_a_suggestion(project):
    project.edit("train_noisy.csv", lambda table: table.assign(labels=table.labels.where(table.index != 2, "Chirp")))
    with pytest.raises(UserError, match=r"train_noisy.csv, line 4, has the label Chirp, .*Chirp_\(rising\)"):
        read_layout(project.input)


@pytest.mark.parametrize("missing", ["train_curated.csv", "train_curated", "train_noisy.csv", "test"])
def test_a_missing_part_is_named(project, missing):
    (project.input / missing).rename(project.folder / "away")
    with pytest.raises(UserError, match=f"no {missing}"):
        read_layout(project.input)


def test_zip_files_and_the_later_releases_names_give_the_same_data(project):
    project.run("0")
    expected = project.json("manifests/00_preprocess.json")["clips"]
    shutil.make_archive(project.input / "train_curated", "zip", project.input / "train_curated")
    shutil.rmtree(project.input / "train_curated")
    (project.input / "FSDKaggle2019.meta").mkdir()
    for name in ("train_noisy", "test"):
        (project.input / name).rename(project.input / f"FSDKaggle2019.audio_{name}")
        (project.input / f"{name}.csv").rename(project.input / f"FSDKaggle2019.meta/{name}_post_competition.csv")
    project.run("0")
    found = project.json("manifests/00_preprocess.json")["clips"]
    assert all(found[column] == expected[column] for column in ("fname", "split", "labels", "audio", "fold"))


def test_one_folder_a_class(tmp_path):
    for seed, name in enumerate(["sounds/dog/a.wav", "sounds/dog/old/b.WAV", "sounds/cat/c.flac", "test/d.wav"]):
        write_noise(tmp_path / name, seed=seed, seconds=0.01)
    assert labels_of(tmp_path) == {"a.wav": ("dog",), "b.WAV": ("dog",), "c.flac": ("cat",), "d.wav": ()}


def test_folds_come_from_a_fold_or_a_group_column(project):
    project.edit("train_curated.csv", lambda table: table.assign(Group=table.index // 4))
    project.run("0")
    assert project.table("folds.csv").groupby(lambda row: row // 4).fold.nunique().max() == 1
    project.edit("train_curated.csv", lambda table: table.drop(columns="Group").assign(fold=[1, 2, 10] * 16))
    project.run("0")
    assert project.table("folds.csv").fold.tolist() == [0, 1, 2] * 16


def test_the_competitions_faulty_clips_are_dropped(project):
    project.edit("train_curated.csv", lambda table: table.assign(fname=["1d44b0bd.wav", *table.fname[1:]]))
    assert "Left out 1 clip named in DROP" in project.run("0")
    assert len(project.table("folds.csv")) == 47


def test_taus_evaluation_set_becomes_the_test_set(tmp_path):
    meta = write_tau(tmp_path / "development")
    write_noise(tmp_path / "evaluation/audio/0.wav", seed=99)
    (tmp_path / "evaluation/evaluation_setup").mkdir()
    (tmp_path / "evaluation/evaluation_setup/test.csv").write_text("filename\naudio/0.wav\n")
    clips = read_layout(tmp_path).clips
    assert [(clip.fname, clip.split) for clip in clips] == [
        *((n, "curated") for n in meta.filename),
        ("audio/0.wav", "test"),
    ]


def test_class_folders_beside_a_nested_test_folder_and_a_class_named_train(tmp_path):
    for seed, name in enumerate(["mine/dog/a.wav", "mine/train/b.wav", "mine/test/c.wav"]):
        write_noise(tmp_path / name, seed=seed, seconds=0.01)
    layout = read_layout(tmp_path)
    assert [(clip.split, clip.labels) for clip in layout.clips] == [
        ("curated", ("dog",)),
        ("curated", ("train",)),
        ("test", ()),
    ]


def test_a_name_never_means_a_file_in_another_folder(project):
    for seed, name in enumerate(["cat/1", "cat/2", "cat/3", "dog/2", "dog/3", "dog/-4"]):
        write_noise(project.folder / f"pets/{name}.wav", seed=seed)
    rows = [f"{name}.wav,{name[:3]}" for name in ["cat/1", "cat/2", "cat/3", "dog/1", "dog/2", "dog/3"]]
    (project.folder / "pets/labels.csv").write_text("\n".join(["file,label", *rows, "'-4.wav,dog"]))
    project.run("0", input_dir="pets", drop="dog/2.wav")
    assert project.table("bad_clips.csv").fname.tolist() == ["dog/1.wav"]
    assert project.table("folds.csv").labels.tolist() == ["dog", "cat", "cat", "cat", "dog"]


@pytest.mark.parametrize(("on_disk", "in_table"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_accents_match_however_they_are_encoded(tmp_path, on_disk, in_table):
    for seed, name in enumerate(["été", "b", "c", "d", "e"]):
        write_noise(tmp_path / unicodedata.normalize(on_disk, f"train_curated/{name}.wav"), seed=seed, seconds=0.01)
    first = unicodedata.normalize(in_table, "fname,labels\nété.wav,café\n")
    rest = unicodedata.normalize(on_disk, "b.wav,café\nc.wav,dog\nd.wav,dog.\ne.wav,\uff44\uff4f\uff47\0\n")
    (tmp_path / "train_curated.csv").write_bytes((first + rest).encode())
    layout = read_layout(tmp_path)
    assert [layout.classes.index(clip.labels[0]) for clip in layout.clips] == [0, 0, 1, 1, 1]
    assert all(clip.source.signature() for clip in layout.clips)


def test_a_column_of_remarks_in_the_sample_is_no_class(project):
    project.edit("sample_submission.csv", lambda table: table.assign(Remarks="checked"))
    with pytest.raises(UserError, match="sample_submission.csv, line 2, has the text checked under Remarks"):
        read_layout(project.input)


def test_an_emptied_tau_split_is_named(tmp_path):
    write_tau(tmp_path)
    (tmp_path / "evaluation_setup/fold1_evaluate.csv").write_text("filename\tscene_label\n")
    with pytest.raises(UserError, match="fold1_evaluate.csv lists no clips"):
        read_layout(tmp_path, official_split=True)


def test_input_past_a_limit_is_refused(folder, monkeypatch):
    with (folder / "train_curated.csv").open("w") as file:
        file.writelines(["fname,labels\n", *(f"{n}.wav,class{n}\n" for n in range(20_001))])
    with pytest.raises(UserError, match="gives 20,001 classes"):
        read_layout(folder)
    with (folder / "train_curated.csv").open("w") as file:
        file.truncate(500_000_001)
    with pytest.raises(UserError, match="larger than the limit of 500 MB"):
        read_layout(folder)
    (folder / "train_curated.csv").write_text("a,b\n" * 5_000_001)
    with pytest.raises(UserError, match="longer than the limit of 5,000,000 lines"):
        read_layout(folder)
    with zipfile.ZipFile(folder / "a.zip", "w") as archive:
        archive.writestr("a.wav", bytes(11))
    monkeypatch.setattr("earmark.data.sources.MAX_ZIPPED_BYTES", 10)
    with pytest.raises(UserError, match="for a zipped file. Unzip it"):
        Source(str(folder / "a.zip"), "a.wav").open()
