from dataclasses import MISSING, fields

import pytest
from helpers import defaults

from earmark.base.config import SECTIONS, Model
from earmark.base.errors import UserError
from earmark.base.flags import parse_flags
from earmark.base.scripts import PRETRAIN, load_scripts
from earmark.base.settings import TYPES, Settings


def settings_from(tmp_path, recipe, **flags):
    (tmp_path / "mine.toml").write_text(recipe)
    settings = Settings(load_scripts(), flags)
    settings.use_recipe(str(tmp_path / "mine.toml"))
    return settings


def test_every_setting_is_a_commented_constant_of_exactly_one_script():
    scripts = defaults().scripts.values()
    assert sorted(name for script in scripts for name in script.constants) == sorted(TYPES)
    assert all(script.comments()[name] for script in scripts for name in script.constants)
    assert not [f.name for section in SECTIONS for f in fields(section) if f.default is not MISSING and f.default]


def test_precedence_is_constant_recipe_row_flag(tmp_path):
    recipe = 'EPOCHS = 3\nwidth = 5\nseed = 1\n[models]\nbase = {width = 6, seed = 2}\nmine = {like = "base"}'
    settings = settings_from(tmp_path, recipe, seed="3")
    model = settings.get(Model, settings.row("models", "mine"))
    assert (model.batch_size, model.epochs, model.width, model.seed) == (64, 3, 6, 3)
    assert settings.overrides(["epochs", "seed", "mixup"]) == {"epochs": (3, "recipe mine"), "seed": (3, "flag")}


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ("epoch = 3", "Did you mean epochs"),
        ("[models]\nx = {widht = 3}", "row x .* Did you mean width"),
        ("[models]\nx = {n_mels = 3}", "not a setting that belongs there"),
        ('[models]\n"../x" = {}', "Use letters"),
        ("epochs = 0", "EPOCHS cannot be 0.*>= 1"),
        ("learning_rate = nan", "LEARNING_RATE cannot be"),
        ('loss = "mse"', "Choose from bce, softmax"),
        ("epochs = ", "not valid TOML"),
        ('extends = "quik"', "Did you mean quick"),
        ('extends = "mine.toml"', "extends itself"),
    ],
)
def test_a_faulty_recipe_names_the_cause(tmp_path, recipe, message):
    with pytest.raises(UserError, match=message):
        settings_from(tmp_path, recipe)


def test_flags_take_the_constants_types():
    arguments = ["--learning-rate=2e-3", "--folds", "0,2", "--force", "--curated=false", "--mixup=.5", "--keep="]
    flags = parse_flags(arguments, [PRETRAIN], defaults().scripts, program="", description="")
    expected = {"learning_rate": 0.002, "folds": (0, 2), "force": True, "curated": False, "mixup": 0.5, "keep": ()}
    assert Settings(defaults().scripts, flags).flags == expected


@pytest.mark.parametrize(
    ("flag", "message"),
    [("--epoch=3", "Did you mean --epochs"), ("--n-mels=3", "belongs to 00_"), ("m3", "not a flag")],
)
def test_a_misspelt_flag_gets_a_suggestion(flag, message):
    with pytest.raises(UserError, match=message):
        parse_flags([flag], [PRETRAIN], defaults().scripts, program="", description="")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"run": "m3_curatd"}, "Did you mean m3_curated"),
        ({"folds": 2}, "There is no fold 2"),
        ({"init_from": "m3"}, "builds on itself"),
        ({"selectors": "m3"}, "made by a model that trains on it"),
        ({"features": "mel128"}, "not cached"),
        ({"device": "tpu"}, "no device tpu"),
        ({"crop_seconds": 0.1}, "Raise N_MELS or CROP_SECONDS"),
        ({"network": "inception_v3"}, "Set IMAGE_SIZE"),
        ({"method": "adaptive"}, "has no adaptive weights"),
        ({"output_dir": "input/out"}, "never written to"),
        ({"run": "x", "models": '{x = {init_from = "m3_curated", network = "m1"}}'}, "do not fit the network"),
    ],
)
def test_settings_that_cannot_work_name_the_cure(project, flags, message):
    with pytest.raises(UserError, match=message):
        project.run(**flags)


def test_flags_for_what_to_learn_from_spare_selectors_and_parents(project):
    project.run("012", selection="n15000", init_from="m3_curated")
    models = project.json("manifests/02_pretrain.json")["models"]
    assert [(m["selection"], m["init_from"]) for m in models.values()] == [("", ""), ("n15000", "m3_curated")]


def test_the_next_command_repeats_the_flags_that_it_needs(project):
    project.run("0")
    command = project.run("1", folds=0, force=True, cap=3).split("Next: ")[1]
    assert command.startswith("python 02_pretrain.py ")
    assert "--folds=0" in command.split()
    assert "--force" not in command
    assert "--cap" not in command


@pytest.mark.parametrize("edited", ["n_fft = 512", "", "n_fft = 1024\n[feature_sets]\ndefault = {hop_length = 99}"])
def test_a_recipe_edited_after_preprocessing_stops_later_stages(project, edited):
    (project.folder / "mine.toml").write_text("n_fft = 1024")
    project.run("0", recipe="mine.toml")
    assert "Kept from stage 00's recipe: N_FFT=1024" in project.run("1", recipe="demo", run="m3_curated")
    (project.folder / "mine.toml").write_text(edited)
    with pytest.raises(UserError, match="preprocessed with another"):
        project.run("1")
