"""Stage 05's blend, with its members' weights and a calibration, as output/bundle/."""

from dataclasses import asdict
from pathlib import Path

import msgspec
import numpy as np

from earmark.base.artifacts import file_fingerprint, fingerprint
from earmark.base.config import Features, Reading
from earmark.base.console import count, say
from earmark.base.settings import Settings
from earmark.data.clips import CURATED, TEST
from earmark.deploy.bundle import Bundle, Contents, Row, remove_bundle
from earmark.methods.blending import cross_fit
from earmark.methods.calibration import Calibration
from earmark.methods.metrics import score
from earmark.runs.dataset import Dataset
from earmark.runs.predictions import Member
from earmark.runs.result import Result

TYPICAL_CLIPS = 16


def write_bundle(settings: Settings, dataset: Dataset, result: Result) -> None:
    folder = dataset.output / "bundle"
    files = {member: found for member in result.members if (found := _weight_files(dataset.output, folder, member))}
    if not files:
        remove_bundle(folder)
        say("There is no bundle, because no member's weights are here. Blend a row that you have trained to get one.")
        return
    truth, blend, oof = dataset.truth[CURATED][result.scored], result.blend, result.oof
    if left_out := tuple(member.name for member in result.members if member not in files):
        oofs = [member.oof[result.scored] for member in files]
        blend, oof = cross_fit(blend.rescale, oofs, truth, dataset.folds()[result.scored])
    seconds = dataset.clips[TEST if len(dataset.clips[TEST]) else CURATED].seconds.to_numpy()
    contents = Contents(
        classes=dataset.classes,
        members=tuple(_row(member, found) for member, found in files.items()),
        left_out=left_out,
        metric=dataset.metric,
        cv=score(dataset.metric, truth, oof) if truth.any() else None,
        priors=tuple(dataset.truth[CURATED].mean(axis=0).tolist()),
        test_clips=len(dataset.clips[TEST]),
        typical_seconds=tuple(np.quantile(seconds, (np.arange(TYPICAL_CLIPS) + 0.5) / TYPICAL_CLIPS).round(3).tolist()),
    )
    bundle = Bundle(folder, contents, blend, Calibration.fit(truth, oof))
    origin = {name: path for found in files.values() for name, path in found.items()}
    bundle.save(origin)
    own_score = f", with a CV of {contents.cv:.4f}" if left_out and contents.cv else ""
    say(f"Wrote {folder}: {count(len(origin), 'network')}{own_score}. Use it with `earmark tag` or `earmark export`.")
    for caveat in bundle.caveats():
        say(f"  {caveat}")


def _weight_files(output: Path, folder: Path, member: Member) -> dict[str, Path]:
    """By their names in a bundle. There are none for a teammate's, or if those that predicted are gone."""
    stored = {
        f"weights-{fingerprint(member.facts['trainings'], name)}.safetensors": output / name
        for name in member.facts.get("weights", [])
    }
    manifests = list(dict.fromkeys(path.with_name("model.json") for path in stored.values()))
    present = all(path.is_file() for path in [*stored.values(), *manifests])
    if present and fingerprint([file_fingerprint(path) for path in manifests]) == member.facts.get("trainings"):
        return stored
    # The row has been deleted or trained again, but the last bundle may still hold it.
    bundled = {name: folder / name for name in stored}
    return bundled if all(path.is_file() for path in bundled.values()) else {}


def _row(member: Member, files: dict[str, Path]) -> Row:
    settings = member.facts["settings"]
    return Row(
        name=member.name,
        weights={name: path.stat().st_size for name, path in files.items()},
        network=settings["network"],
        features=msgspec.convert(settings, Features),
        crop_seconds=settings["crop_seconds"],
        **asdict(msgspec.convert(settings, Reading)),
        # Which half precision is best depends on the machine that opens the bundle.
        precision="float32" if member.facts.get("precision") == "float32" else "auto",
        winograd=member.facts.get("winograd", False),
        pretrained=settings["pretrained"],
    )
