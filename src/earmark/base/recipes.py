"""Recipes: TOML files of overrides and extra rows for any stage."""

import tomllib
from pathlib import Path
from typing import Any

from earmark.base.errors import UserError, suggest
from earmark.base.scripts import HOME


def load_recipe(name: str) -> dict[str, Any]:
    """The recipe with this name or path, laid over the one that it `extends`. No name gives no overrides."""
    return _load(_find(name, Path.cwd()), ()) if name else {}


def portable_name(name: str) -> str:
    """A name that finds the same recipe from any working directory."""
    return str(Path(name).resolve()) if name and Path(name).is_file() else name


def merge(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Overrides win. Tables merge row by row, and rows setting by setting."""
    merged = dict(base)
    for name, value in overrides.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(name), dict)
        merged[name] = merge(base[name], value) if both_tables else value
    return merged


def setting_name(text: str) -> str:
    """N_MELS, n-mels and n_mels are one name."""
    return text.lower().replace("-", "_")


def _find(name: str, beside: Path) -> Path:
    folders = [Path("recipes"), HOME / "recipes"]
    for path in [beside / name, *(folder / f"{name}.toml" for folder in folders)]:
        if path.is_file():
            return path.resolve()
    known = sorted({path.stem for folder in folders for path in folder.glob("*.toml")})
    raise UserError(f"There is no recipe or file named {name}. {suggest(name, known)}")


def _load(path: Path, extended_by: tuple[Path, ...]) -> dict[str, Any]:
    if path in extended_by:
        raise UserError(f"{path} extends itself. Remove one `extends`.")
    try:
        recipe = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UserError(f"{path} is not valid TOML: {error}. Correct it, and save it as UTF-8.") from error
    recipe = {setting_name(name): value for name, value in recipe.items()}
    if parent := recipe.pop("extends", None):
        return merge(_load(_find(str(parent), path.parent), (*extended_by, path)), recipe)
    return recipe
