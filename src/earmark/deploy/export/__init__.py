"""`earmark export`: a bundle in a form that runs where earmark is not installed."""

import tempfile
from pathlib import Path

from earmark.base.console import say
from earmark.base.errors import UserError
from earmark.deploy.bundle import Bundle


def write_export(kind: str, bundle: Bundle, folder: Path) -> None:
    """The folder appears whole or not at all."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} is not empty. Delete it, or name a new folder with --output.")
    if kind == "kaggle":
        from earmark.deploy.export.kaggle import write_kaggle as write
    else:
        try:
            from earmark.deploy.export.onnx_folder import write_onnx as write
        except ModuleNotFoundError as error:
            raise UserError(f"{error.name} is not installed. Run: pip install onnx onnxscript onnxruntime") from error
    for caveat in bundle.caveats():
        say(caveat)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder.resolve().parent) as scratch:
        draft = Path(scratch, "export")
        draft.mkdir()
        summary = write(bundle, draft)
        target = folder.resolve()
        target.rmdir()
        draft.rename(target)
    say(f"Wrote {folder}. {summary}")
