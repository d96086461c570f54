"""Gather the sections, and fill in the templates."""

from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from earmark.base.artifacts import fingerprint
from earmark.base.config import Ensemble
from earmark.base.console import count, duration
from earmark.base.errors import UserError, some
from earmark.base.settings import Settings
from earmark.base.tables import FORMULA_STARTS
from earmark.data.clips import CURATED, NOISY
from earmark.methods.suspects import match_label_shares
from earmark.report import clips, media, models
from earmark.report.cards import Deck
from earmark.report.selection import selections
from earmark.runs.corrections import COLUMNS, applied_corrections
from earmark.runs.dataset import Dataset
from earmark.runs.opinions import noisy_opinions
from earmark.runs.result import Result
from earmark.runs.trained import LastRun


def render(settings: Settings, dataset: Dataset, result: Result, metrics: dict[str, Any]) -> tuple[str, list[str]]:
    """The page, and the paths of the clips that it cannot play."""
    deck, applied = Deck(dataset), applied_corrections(dataset.output, dataset.manifest)
    members = models.best_first(dataset, result, result.members)
    sections: dict[str, Any] = dict.fromkeys(["losses", "curated", "noisy", "opinions", "no_opinions"])
    if result.scored.any():
        mean = np.mean([member.oof[result.scored] for member in members], axis=0)
        sections["losses"] = clips.losses(deck, result, mean)
        sections["curated"] = clips.suspects(deck, CURATED, np.flatnonzero(result.scored), mean, applied)
    beliefs = {}
    if len(dataset.clips[NOISY]):
        try:
            sections["opinions"] = opinions = noisy_opinions(LastRun(settings, dataset))
        except UserError as error:  # named or a teammate's predictions can be blended without a current model
            sections["no_opinions"] = str(error)
        else:
            matched = match_label_shares(dataset.truth[NOISY][opinions.clips], opinions.scores)
            sections["noisy"] = clips.suspects(deck, NOISY, opinions.clips, matched, applied)
            beliefs = dict(zip(opinions.clips.tolist(), matched, strict=True))
    sections |= {
        "data": clips.data(dataset),
        "training": models.training(dataset, result, list(members)),
        "selection": selections(deck, list(members), beliefs),
        "ensemble": models.ensemble(dataset, result, members),
    }
    contents, silent = deck.contents()
    script = {
        "clips": contents,
        "classes": dataset.classes,
        "single": dataset.metric == "accuracy",
        "applied": applied,
        "columns": COLUMNS,
        "formulaStarts": FORMULA_STARTS,
        "storageKey": f"earmark-{fingerprint(dataset.fingerprints['training'], applied)}",
    }
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("earmark.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"count": count, "duration": duration, "some": some, "f": format}
    environment.globals["excerpt_seconds"] = media.EXCERPT_SECONDS
    page = environment.get_template("page.html").render(
        sections,
        dataset=dataset,
        metrics=metrics,
        config=settings.get(Ensemble),
        recipe=Path(settings.recipe_name).stem,
        corrections_file=dataset.manifest["settings"].get("corrections", ""),
        silent=silent,
        script=script,
    )
    return page, silent
