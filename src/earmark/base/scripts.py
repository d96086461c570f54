"""Find the six scripts and the recipes, and read the constants at the top of a script."""

import ast
import io
import runpy
import tokenize
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from earmark.base.errors import UserError

PREPROCESS, SELECT, PRETRAIN, FINETUNE, PREDICT, ENSEMBLE = SCRIPTS = (
    "00_preprocess.py",
    "01_select_noisy.py",
    "02_pretrain.py",
    "03_finetune.py",
    "04_predict.py",
    "05_ensemble.py",
)
PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the scripts and recipes inside the package; a checkout has them at its root.
HOME = PACKAGE / "packaged" if (PACKAGE / "packaged").is_dir() else PACKAGE.parents[1]


@dataclass(frozen=True)
class Script:
    path: Path
    description: str
    constants: dict[str, Any]
    main: Callable[..., None]

    def comments(self) -> dict[str, str]:
        """Each constant's comment: the one that ends its line, or else the block just above it."""
        source = self.path.read_text(encoding="utf-8-sig")
        tokens = [t for t in tokenize.generate_tokens(io.StringIO(source).readline) if t.type == tokenize.COMMENT]
        trailing = {t.start[0]: t.string.lstrip("# ") for t in tokens if t.start[1] > 0}
        alone = {t.start[0]: t.string.lstrip("# ") for t in tokens if t.start[1] == 0}
        comments = {}
        for node in ast.parse(source).body:
            if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
                first = node.lineno
                while first - 1 in alone:
                    first -= 1
                above = " ".join(alone[line] for line in range(first, node.lineno))
                comments[node.targets[0].id.lower()] = trailing.get(node.lineno, above)
        return comments


def load_scripts(running: Path | None = None) -> dict[str, Script]:
    """All six: those beside the running script, else those in the working directory, else the packaged ones."""
    folders = [Path.cwd(), HOME]
    if running and running.parent != HOME:
        folders.insert(0, running.parent)
    paths = {name: next(folder / name for folder in folders if (folder / name).is_file()) for name in SCRIPTS}
    if running:
        paths[stage_of(running)] = running
    return {name: _load(path) for name, path in paths.items()}


def stage_of(path: Path) -> str:
    """The stage that a script stands for. Its number decides, so a copy such as 02_try.py works too."""
    for name in SCRIPTS:
        if path.name[:2] == name[:2]:
            return name
    raise UserError(f"{path.name} does not say which stage it is. Start its name with 00 to 05.")


def _load(path: Path) -> Script:
    try:
        names = runpy.run_path(str(path))
    except (SyntaxError, NameError) as error:
        raise UserError(f"{path} cannot be read: {error}. Correct the script.") from error
    constants = {name.lower(): value for name, value in names.items() if name.isupper() and name[0] != "_"}
    return Script(path, names["__doc__"] or "", constants, names["main"])
