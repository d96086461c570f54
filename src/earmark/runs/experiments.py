"""Keep every distinct submission, with a row for each in experiments.csv."""

from datetime import datetime
from pathlib import Path
from typing import Any

from earmark.base.artifacts import fingerprint, read_manifest, write_manifest, write_text
from earmark.base.tables import format_rows, read_table, read_text

COLUMNS = ["submission", "date", "cv", "standard_error", "leaderboard", "recipe", "members", "changed_settings"]


def log_experiment(
    output: Path, submission: str, oof: str, row: dict[str, Any], settings: dict[str, str], defaults: dict[str, str]
) -> str:
    """Store the submission and its out-of-fold scores unless they are stored already, and return their file name.

    The row lists the settings that differ from the previous submission's, or for the first from the `defaults`.
    """
    folder, key = output / "submissions", fingerprint(submission or oof)
    known = read_manifest(folder / "index.json").get("submissions", {})
    if key not in known:
        previous = defaults | (next(reversed(known.values()))["settings"] if known else {})
        changes = " ".join(f"{name}={value}" for name, value in settings.items() if previous.get(name) != value)
        known[key] = {"file": f"{len(known) + 1:03}-{key[:6]}.csv", "settings": settings, "changes": changes}
        write_manifest(folder / "index.json", {"submissions": known})
    file: str = known[key]["file"]
    for path, text in [(folder / file, submission), (folder / "oof" / file, oof)]:
        if text and not path.exists():
            write_text(path, text)
    date = datetime.now().astimezone().strftime("%Y-%m-%d %H:%M")
    _append(
        output / "experiments.csv", row | {"submission": file, "date": date, "changed_settings": known[key]["changes"]}
    )
    return file


def _append(path: Path, row: dict[str, Any]) -> None:
    """Users edit this sheet, so its text is kept, and the new row follows its separator and its columns."""
    if not path.exists():
        write_text(path, format_rows([COLUMNS]))
    sheet = read_table(path, {"submission": ()}, dict.fromkeys(COLUMNS, ()))
    if row["submission"] not in sheet.column("submission"):
        text = read_text(path).rstrip("\r\n") + "\n"
        write_text(path, text + format_rows([[row.get(name, "") for name in sheet.header]], sheet.separator))
