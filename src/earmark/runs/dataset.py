"""What stage 00 leaves: the clip table, the folds and the feature sets."""

from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd

from earmark.base.arrays import Array
from earmark.base.artifacts import Manifest, file_fingerprint, fingerprint, read_manifest
from earmark.base.config import Features
from earmark.base.console import say
from earmark.base.errors import UserError, suggest
from earmark.base.scripts import PREPROCESS
from earmark.base.settings import Settings, as_text
from earmark.data.clips import CURATED, NOISY, SPLITS, TEST
from earmark.data.examples import Examples
from earmark.data.packs import Pack
from earmark.data.store import store_key
from earmark.runs.corrections import require_applied
from earmark.runs.folder import preprocessed


class Dataset:
    def __init__(self, output: Path) -> None:
        self.output = output
        self.manifest = read_manifest(preprocessed(output))
        self.classes: tuple[str, ...] = tuple(self.manifest["classes"])
        self.metric: str = self.manifest["metric"]
        self.n_folds: int = self.manifest["n_folds"]
        self.table = pd.DataFrame(self.manifest["clips"])
        usable = self.table[self.table.problem == ""]
        self.clips = {split: usable[usable.split == split].reset_index(drop=True) for split in SPLITS}
        self.truth = {split: truth_matrix(clips, self.classes) for split, clips in self.clips.items()}
        self._examples: dict[tuple[str, str], Examples] = {}

    @classmethod
    def current(cls, settings: Settings) -> "Dataset":
        """The data set, unless the input tables or the recipe's features have changed since stage 00."""
        dataset = cls(settings.output)
        dataset.check_tables()
        _check_recipe(settings, dataset.manifest)
        return dataset

    def check_tables(self) -> None:
        for name, known in self.manifest["tables"].items():
            if Path(name).is_file() and file_fingerprint(Path(name)) != known:
                raise UserError(f"{name} has changed since it was preprocessed. Run {PREPROCESS} again.")
        require_applied(self.manifest)

    def folds(self, split: str = CURATED) -> Array:
        """Each clip's fold. A noisy clip has one only if it shares its sound or group with a curated clip."""
        return self.clips[split].fold.to_numpy(dtype=np.int64)

    def features(self, feature_set: str) -> Features:
        sets = self.manifest["feature_sets"]
        if feature_set not in sets:
            raise UserError(
                f"The feature set {feature_set} is not cached. Add it to FEATURE_SETS and run {PREPROCESS} again. "
                f"{suggest(feature_set, sets)}"
            )
        return msgspec.convert(sets[feature_set]["settings"], Features)

    def feature_key(self, feature_set: str) -> str:
        self.features(feature_set)
        return str(self.manifest["feature_sets"][feature_set]["key"])

    def examples(self, feature_set: str, split: str) -> Examples:
        if (feature_set, split) not in self._examples:
            self._examples[feature_set, split] = self._read_examples(feature_set, split)
        return self._examples[feature_set, split]

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        """What selections and predictions depend on."""
        audio = {split: [clips.fname.tolist(), clips.audio.tolist()] for split, clips in self.clips.items()}
        folds = fingerprint(audio[CURATED], self.folds(), self.classes)
        training = fingerprint(folds, self.truth[CURATED], audio[NOISY], self.truth[NOISY], self.folds(NOISY))
        return {"folds": folds, "test": fingerprint(audio[TEST]), "training": training}

    def _read_examples(self, feature_set: str, split: str) -> Examples:
        root, key, clips = self.output / "features", self.feature_key(feature_set), self.clips[split]
        if store_key(root, self.features(feature_set)) != key:
            raise UserError(f"The code that computes features has changed. Run {PREPROCESS} again.")
        pack = Pack(root / key / f"{split}.json", self.features(feature_set))
        entries = [pack.entries[name] for name in clips.fname.tolist() if name in pack.entries]
        if [entry.audio for entry in entries] != clips.audio.tolist():
            raise UserError(f"The {split} features in {root / key} are missing or cut short. Run {PREPROCESS} again.")
        devices = pd.factorize(clips.device.where(clips.device != ""), sort=True)[0]
        takes = clips.groupby("recording").device.transform("nunique")
        return Examples(
            pack.path,
            offsets=np.array([entry.offset for entry in entries], np.int64),
            lengths=np.array([entry.frames for entry in entries], np.int64),
            audio=np.array([int(entry.audio, 16) for entry in entries], np.uint64),
            truth=self.truth[split],
            devices=devices,
            parallel=((clips.recording != "") & (takes == devices.max(initial=0) + 1)).to_numpy(dtype=bool),
        )


def truth_matrix(clips: pd.DataFrame, classes: tuple[str, ...]) -> Array:
    """Boolean [clips, classes]."""
    column = {name: index for index, name in enumerate(classes)}
    truth = np.zeros((len(clips), len(classes)), bool)
    labels = clips.labels.tolist()
    truth[[row for row, names in enumerate(labels) for _ in names], [column[n] for names in labels for n in names]] = (
        True
    )
    return truth


def _check_recipe(settings: Settings, manifest: Manifest) -> None:
    """The recipe may be another than stage 00's, or have been edited since. What 00 took from flags stands."""
    recipe, used, set_by = settings.recipe, manifest["settings"], manifest["set_by"]
    wanted = msgspec.json.decode(msgspec.json.encode(settings.constants | recipe))  # as a manifest holds them
    differing = [name for name in used if used[name] != wanted.get(name) and name not in set_by["flags"]]
    unsaid = [name for name in differing if name in set_by["recipe"] and name not in recipe]
    conflicts = [name for name in differing if name in recipe] + unsaid * (settings.recipe_name == manifest["recipe"])
    for name, row in recipe.get("feature_sets", {}).items():
        if not row.items() <= manifest["feature_rows"].get(name, row).items() and "feature_sets" not in set_by["flags"]:
            conflicts.append("feature_sets")
    if conflicts:
        raise UserError(
            f"The data was preprocessed with another {conflicts[0].upper()} than the recipe's. "
            f"Run {PREPROCESS} --recipe={settings.recipe_name} first."
        )
    if unsaid:
        say(f"Kept from stage 00's recipe: {' '.join(f'{name.upper()}={as_text(used[name])}' for name in unsaid)}")
