"""Stage 03: fine-tune the rows of stage 02's last run on curated clips."""

import numpy as np

from earmark.base.config import FineTune, Machine
from earmark.base.console import say
from earmark.engine.scoring import scores_for
from earmark.runs.trained import LastRun, Rows


def plan(run: LastRun) -> Rows:
    """The units of each row that is to be fine-tuned."""
    tunings = {name: run.settings.get(FineTune, run.row(name)) for name in run.pretrained}
    run.record_tuning(tunings)
    rows = {}
    for name, tuning in tunings.items():
        if (units := run.tuned(name, tuning))[0].tuning:
            rows[name] = units
        else:
            say(f"{name} is not fine-tuned: " + ("it has no validation clips." if tuning.rounds else "ROUNDS is 0."))
    return rows


def summarise(run: LastRun, rows: Rows) -> None:
    """Also scores the weights from before fine-tuning, which stage 05 reports beside the flattered CV."""
    requests = [request for name in rows for request in run.before_choice(name)]
    scores_for(requests, run.settings.get(Machine), "scoring the starting weights")
    for name, units in rows.items():
        before, after = np.mean([[m["start_score"], m["best_score"]] for m in (u.manifest() for u in units)], axis=0)
        say(f"{name}: validation {units[0].metric} {before:.4f} before, {after:.4f} at the checkpoints chosen on it.")
