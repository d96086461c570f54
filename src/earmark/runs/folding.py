"""Give every training clip its fold, and keep it when the data grows."""

from pathlib import Path

import numpy as np
import pandas as pd

from earmark.base.arrays import Array
from earmark.base.artifacts import fingerprint, read_manifest, write_manifest
from earmark.base.config import Data
from earmark.base.console import count, say
from earmark.base.errors import UserError
from earmark.base.tables import loose
from earmark.data.clips import CURATED
from earmark.data.tau import TRAIN_ONLY
from earmark.methods.folds import NO_FOLD, assign_folds, link_groups


def folds_for(clips: pd.DataFrame, truth: Array, config: Data, output: Path) -> tuple[Array, int]:
    """The fold of each usable curated or noisy clip, and the number of folds."""
    groups = link_groups(clips.group.map(loose).tolist(), clips.audio.tolist())
    is_curated = (clips.split == CURATED).to_numpy()
    curated, curated_groups = clips[is_curated], np.unique(groups[is_curated], return_inverse=True)[1]
    if copies := int(curated.audio.duplicated().sum()):
        say(f"Found {count(copies, 'duplicate')} among the curated clips. Copies of a recording share its fold.")
    if config.official_split:
        folds, n_folds = np.where(curated.fold == TRAIN_ONLY, NO_FOLD, 0), 1
    elif (curated.fold != "").any():
        folds, n_folds = _from_column(curated, truth[is_curated], curated_groups, config)
    else:
        folds, n_folds = _dealt(curated, truth[is_curated], curated_groups, config, output), config.n_folds
    if not config.official_split and len(set(folds)) < n_folds:
        raise UserError(
            f"The curated clips form {count(curated_groups.max() + 1, 'independent group')}, which cannot fill "
            f"{n_folds} folds. Add clips, split the groups, or lower N_FOLDS."
        )
    of_group = np.full(len(clips), NO_FOLD)
    of_group[groups[is_curated]] = folds
    result = of_group[groups]
    result[is_curated] = folds
    return result, n_folds


def _from_column(curated: pd.DataFrame, truth: Array, groups: Array, config: Data) -> tuple[Array, int]:
    written = curated.fold.map(loose).where(curated.fold != "")
    numbers = pd.to_numeric(written.str.replace(",", "."), errors="coerce")
    given, names = pd.factorize(numbers if numbers.count() == written.count() else written, sort=True)
    if len(names) < 2:
        raise UserError("The fold column has a single value. Give two or more folds, or remove the column.")
    folds = assign_folds(truth, groups, len(names), seed=config.fold_seed, fixed=given)
    say(f"Took {len(names)} folds from the fold column, numbered from 0.")
    if moved := int(((given != NO_FOLD) & (given != folds)).sum()):
        say(f"Moved {count(moved, 'clip')} to the fold of their group or duplicate.")
    return folds, len(names)


def _dealt(curated: pd.DataFrame, truth: Array, groups: Array, config: Data, output: Path) -> Array:
    grouped = bool((curated.group != "").any())
    record = output / "folds" / f"{fingerprint(config.n_folds, config.fold_seed, grouped)}.json"
    earlier = read_manifest(record).get("folds", {})
    audio = curated.audio.tolist()
    fixed = np.array([earlier.get(key, NO_FOLD) for key in audio])
    folds = assign_folds(truth, groups, config.n_folds, seed=config.fold_seed, fixed=fixed)
    if len(set(folds)) < config.n_folds:
        folds = assign_folds(truth, groups, config.n_folds, seed=config.fold_seed)
    write_manifest(record, {"folds": earlier | dict(zip(audio, folds.tolist(), strict=True))})
    return folds
