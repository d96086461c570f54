"""report.html, as Chromium shows it."""

import base64
import io
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import soundfile
from helpers import write_tau
from playwright.sync_api import expect, sync_playwright
from sklearn.metrics import label_ranking_average_precision_score

from earmark.base.scripts import load_scripts
from earmark.base.settings import Settings
from earmark.data.identity import audio_fingerprint
from earmark.data.sources import Source
from earmark.methods.blending import Blend
from earmark.report import clips, media, models, selection
from earmark.runs import opinions
from earmark.runs.dataset import Dataset
from earmark.runs.predictions import Member
from earmark.runs.result import Result
from earmark.runs.trained import LastRun

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
MARKUP = "</script><img src=x onerror=alert(1)>{{ 7*7 }}$\\x$ \"é'"


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def visit(browser, project):
    """Opens the report, moved away from its folder. Any error, dialog or request for another file fails the test."""
    context, faults, copy = browser.new_context(offline=True), [], project.folder / "moved.html"
    context.set_default_timeout(20_000)

    def opened():
        shutil.copy(project.output / "report.html", copy)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda message: faults.append(message.text) if message.type == "error" else None)
        page.on("request", lambda r: None if r.url.startswith((copy.as_uri(), "data:")) else faults.append(r.url))
        page.goto(copy.as_uri())
        page.evaluate("document.querySelectorAll('.more').forEach(button => button.click())")
        assert page.evaluate("Promise.all([...document.images].map(image => image.decode()))")
        return page

    yield opened
    context.close()
    assert not faults


def rows(page, table):
    return page.locator(f"#{table} tr:has(td)").evaluate_all(
        "rows => rows.map(r => [...r.cells].map(c => c.innerText))"
    )


def names(page, place):
    return page.locator(f"#{place} .card .name").all_text_contents()


def download(page, project):
    with page.expect_download() as event:
        page.click("#download")
    event.value.save_as(project.folder / event.value.suggested_filename)


def labels(project):
    table = Dataset(project.output).table
    return dict(zip(table.fname, table.labels, strict=True))


def friend(project, wrong=3):
    """A teammate's scores, which are right but for the first clips."""
    (project.folder / "friend").mkdir(exist_ok=True)
    dataset = Dataset(project.output)
    for split, file in [("curated", "oof.csv"), ("test", "test.csv")]:
        truth = dataset.truth[split].copy()
        truth[:wrong] = ~truth[:wrong]
        scores = pd.DataFrame(0.1 + 0.8 * truth, dataset.clips[split].fname, dataset.classes)
        scores.to_csv(project.folder / "friend" / file)
    return project.run("5", extra_predictions="friend", report=True)


def test_a_tagging_runs_figures_match_its_files_and_its_clips_play(project, visit):
    project.run(run="m3,m3_curated", members="m3,m3_curated", rescale="none", report=True)
    page = visit()
    given = pd.read_csv(project.input / "train_curated.csv", index_col="fname").labels.str.get_dummies(",")
    oof, folds = project.table("oof.csv").set_index("fname").loc[given.index], project.table("folds.csv").fold

    def lwlrap(part):
        truth = given[part].to_numpy()
        return label_ranking_average_precision_score(truth, oof[part], sample_weight=truth.sum(axis=1))

    shown = [float(cell.split()[0]) for cell in rows(page, "folds")[0][1:]]
    assert shown == pytest.approx([lwlrap(part.to_numpy()) for part in (folds == 0, folds == 1, folds >= 0)], abs=1e-4)
    lost = rows(page, "lost")
    assert {row[0]: int(row[1]) for row in lost} == given.sum().to_dict()
    amounts = [float(row[3]) for row in lost]
    assert amounts == sorted(amounts, reverse=True)
    assert sum(amounts) == pytest.approx(1 - shown[-1], abs=1e-3)
    assert len(rows(page, "blend")) == page.locator("#training img").count() == 2

    kept, examples = project.table("selections/n5000.csv").query("fold == '0'").fname, names(page, "selection")
    assert examples
    assert [name in set(kept) for name in examples] == [True, False] * (len(examples) // 2)
    assert "m3_curated scored 32 of the 32 without having trained on them" in page.inner_text("#noisy-suspects")

    card = page.locator("#losses .card").first
    card.locator(".play").click()
    expect(page.locator("#player")).not_to_have_js_property("currentTime", 0, timeout=20_000)
    original = soundfile.info(project.input / "train_curated" / names(page, "losses")[0])
    assert page.evaluate("player.duration") == pytest.approx(original.duration, abs=0.1)


def test_two_rounds_of_corrections_reach_stage_00(project, visit):
    inputs = {path: path.read_bytes() for path in project.input.glob("*.csv")}
    project.run(run="m3_curated", rounds=0, report=True)
    page, expected = visit(), labels(project)
    noisy, curated = names(page, "noisy-suspects"), names(page, "curated-suspects")
    cards = page.locator("#noisy-suspects .card")
    other = cards.nth(0).locator(".chip[aria-pressed=false]").first
    expected[noisy[0]] = [other.get_attribute("data-label")]
    other.click()
    for old in labels(project)[noisy[0]]:
        cards.nth(0).locator(f".chip[data-label='{old}']").click()
    cards.nth(1).get_by_role("button", name="Drop").click()
    del expected[noisy[1]]
    cards.nth(2).get_by_role("button", name="Label is right").click()
    cards.nth(3).get_by_role("button", name="Drop").click()
    cards.nth(3).get_by_role("button", name="Undo").click()
    added = next(name for name in ("Siren", "Bell", "Hiss") if name not in expected[curated[0]])
    field = page.locator("#curated-suspects input").first
    for typed in ("no such class", added.lower()):
        field.fill(typed)
        field.press("Enter")
    expected[curated[0]] = sorted([*expected[curated[0]], added])

    page = visit()  # edits outlive the tab
    expect(page.locator("#tally")).to_have_text("4 new")
    download(page, project)
    assert "2 relabelled, 1 dropped, 1 left as labelled" in project.run(run="m3_curated", rounds=0, report=True)
    assert labels(project) == expected

    page = visit()
    expect(page.locator("#tally")).to_have_text("4 applied")
    assert not set(noisy[:3]) & set(names(page, "noisy-suspects"))
    use = page.locator("#noisy-suspects .card:has([data-action=use])").first
    expected[use.locator(".name").inner_text()] = [use.locator("[data-action=use]").get_attribute("data-label")]
    use.locator("[data-action=use]").click()
    download(page, project)
    project.run("0")
    assert labels(project) == expected
    assert inputs == {path: path.read_bytes() for path in project.input.glob("*.csv")}


def test_markup_and_formulas_stay_text_through_a_round_trip(project, visit):
    label, fname = f"={MARKUP}", "+<img src=x onerror=alert(2)>;&amp;.wav"
    table = pd.read_csv(project.input / "train_curated.csv")
    (project.input / "train_curated" / table.fname[0]).rename(project.input / "train_curated" / fname)
    table.loc[0, ["fname", "labels"]] = fname, "Bell"
    table.assign(labels=table.labels.str.replace("Bell", label)).to_csv(
        project.input / "train_curated.csv", index=False
    )
    for name in ("train_noisy.csv", "test.csv"):
        project.edit(name, lambda table: table.assign(labels=table.labels.str.replace("Bell", label)))
    project.edit("sample_submission.csv", lambda table: table.rename(columns={"Bell": label}))
    project.run("0")
    friend(project, wrong=1)
    page = visit()
    assert names(page, "losses") == names(page, "curated-suspects") == [fname]
    assert rows(page, "lost")[0][0] == label
    assert "No model here can score them" in page.inner_text("#noisy-suspects")
    page.locator("#losses .chip", has_text="Beep").click()
    expect(page.locator("#curated-suspects output")).to_have_text("relabelled")
    download(page, project)
    cells = pd.read_csv(project.folder / "corrections.csv", keep_default_na=False).iloc[0]
    assert not any(cell.startswith(("=", "+")) for cell in cells)
    project.run("0")
    assert labels(project)[fname] == [label, "Beep"]

    friend(project, wrong=1)  # correcting a clip again must still match the input's label
    page = visit()
    page.locator("#losses .chip[aria-pressed=true]", has_text="Beep").click()
    download(page, project)
    project.run("0")
    assert labels(project)[fname] == [label]


def test_a_scene_is_corrected_to_one_other_scene(project, visit):
    write_tau(project.folder / "tau", devices="ab")
    project.run("0", input_dir="tau")
    friend(project)
    page = visit()
    assert "no noisy clips" in page.inner_text("#selection")
    assert "by device" in page.inner_text("#training")
    assert "only one member" in page.inner_text("#members")
    assert sum(int(row[1]) for row in rows(page, "confusions")) == 3
    name, chip = names(page, "losses")[0], page.locator("#losses .chip[aria-pressed=false]").first
    scene = chip.get_attribute("data-label")
    chip.click()
    download(page, project)
    project.run("0", input_dir="tau")
    assert labels(project)[name] == [scene]


def test_without_cv_or_a_curated_only_model_the_page_says_so(project, visit):
    project.run(run="m3_noisy", curated=True, all_data=True, report=True)
    page = visit()
    assert "No CV" in page.inner_text(".tiles")
    assert "needs out-of-fold predictions" in page.inner_text("#losses")
    assert "makes no cut" in page.inner_text("#selection")
    assert "Every model here trained on these labels" in page.inner_text("#noisy-suspects")
    assert page.locator("#training img").count() == 1


def test_moved_audio_is_explained_and_plays_once_it_is_back(project, visit):
    project.run("0")
    (project.input / "train_curated").rename(project.folder / "away")
    assert "cannot play 3 clips" in friend(project)
    page = visit()
    assert "moved or changed" in page.inner_text("#silent")
    expect(page.locator(".play").first).to_be_disabled()
    assert "report.html is up to date" in friend(project)
    (project.folder / "away").rename(project.input / "train_curated")
    friend(project)
    expect(visit().locator(".play").first).to_be_enabled()


def test_the_report_is_rebuilt_only_when_it_would_change(project):
    project.run("0")
    path, fresh = project.output / "report.html", "report.html is up to date"
    assert [fresh in friend(project, wrong) for wrong in (1, 1, 0, 0)] == [False, True, False, True]
    assert "Nowhere" in path.read_text(encoding="utf-8")
    path.write_text("cut short")
    shutil.rmtree(project.output / "features")
    assert fresh not in friend(project)
    project.run("5", extra_predictions="friend", report=False)
    assert not path.exists()


def test_noisy_clips_are_judged_by_models_that_never_learned_them(project, monkeypatch):
    def judged():
        return opinions.noisy_opinions(LastRun(Settings(load_scripts(), {}), Dataset(project.output)))

    project.run("012", selectors="m3_noisy", folds="0")
    # The selector learned every noisy label, so its stored scores are passed over. m3 learned only some.
    found, learned = judged(), project.table("selections/n5000.csv").query("fold == '0'").fname
    names = Dataset(project.output).clips["noisy"].fname
    assert (found.rows, found.unbiased) == (["m3 fold 0"], True)
    assert set(names[found.clips]) == set(names) - set(learned)
    monkeypatch.setattr(opinions, "SAMPLE_SECONDS", 5)
    assert 3 < Dataset(project.output).clips["noisy"].seconds[judged().clips].sum() <= 5
    project.run("12", folds="0")
    before = set(project.output.rglob("*"))
    assert (judged().rows, judged().unbiased, len(judged().clips)) == (["m3_curated"], True, 32)
    assert set(project.output.rglob("*")) == before


def test_a_page_of_the_longest_clips_fits_in_15_mb(tmp_path):
    rng = np.random.default_rng(0)
    samples = rng.uniform(-1, 1, (30 * 16_000, 2)).astype(np.float32)
    soundfile.write(path := tmp_path / "long.wav", samples, 16_000, subtype="FLOAT")
    assert not media.sound(tmp_path, Source(str(path)), "another recording")
    sound = media.sound(tmp_path, Source(str(path)), audio_fingerprint(samples, 16_000))
    heard = soundfile.info(io.BytesIO(base64.b64decode(sound.partition(",")[2])))
    assert heard.duration == pytest.approx(15, abs=0.1)
    cards = clips.MAX_WORST + sum(clips.MAX_SUSPECTS.values()) + 2 * selection.MAX_PAIRS
    assert cards * (len(sound) + len(media.picture(rng.normal(size=(2_000, 1, 64))))) < 13.5e6


def test_each_members_gain_follows_its_own_share_of_a_weighted_blend(project):
    project.run("0")
    dataset, rng = Dataset(project.output), np.random.default_rng(0)
    truth = dataset.truth["curated"]
    # The best member comes last in the blend, and first on the page.
    oofs = {"noise": rng.uniform(0.1, 0.9, truth.shape), "good": 0.1 + 0.6 * truth + 0.2 * rng.random(truth.shape)}
    members = [Member(name, (0, 1), oof, oof[:0]) for name, oof in oofs.items()]
    blend = replace(Blend.fit("weighted", list(oofs.values())), weights=np.array([0.01, 0.99]))
    result = Result(members, blend, np.ones(len(truth), bool), blend(list(oofs.values())), np.empty(0))
    good, noise = models.ensemble(dataset, result, models.best_first(dataset, result, members))["rows"]
    assert good["gain"][0] == pytest.approx(1 - noise["score"])
    assert noise["gain"][0] == 0
