"""Resolve a setting: the script's constant, then the recipe, then the row, then the flag."""

import re
import tomllib
import typing
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from earmark.base.config import SECTIONS, TABLES, Names, Rows, Section
from earmark.base.errors import UserError, suggest
from earmark.base.recipes import load_recipe, merge, setting_name
from earmark.base.scripts import Script

S = TypeVar("S", bound=Section)
TYPES: dict[str, Any] = {field.name: field.type for section in SECTIONS for field in fields(section)}


class Settings:
    def __init__(self, scripts: dict[str, Script], flags: dict[str, Any]) -> None:
        self.scripts = scripts
        self.constants: dict[str, Any] = {}
        for script in scripts.values():
            self.constants |= _checked(script.constants, str(script.path))
        self.flags = _checked(flags, "the command line")
        self.recipe_name = ""
        self.recipe: dict[str, Any] = {}

    def use_recipe(self, name: str) -> None:
        self.recipe_name = name
        self.recipe = _checked(load_recipe(name), f"the recipe {name}")

    @property
    def output(self) -> Path:
        return Path(self.resolved()["output_dir"]).expanduser()

    def resolved(self, row: dict[str, Any] | None = None, ignored_flags: Names = ()) -> dict[str, Any]:
        flags = {name: value for name, value in self.flags.items() if name not in ignored_flags}
        return merge(merge(self.constants, self.recipe) | (row or {}), flags)

    def get(self, section: type[S], row: dict[str, Any] | None = None, ignored_flags: Names = ()) -> S:
        values = self.resolved(row, ignored_flags)
        for field in fields(section):
            if field.name not in values and field.default is MISSING:
                raise UserError(f"No script sets {field.name.upper()}. Put that constant back.")
        return msgspec.convert(values, section)

    def row(self, table: str, name: str, like: tuple[str, ...] = ()) -> dict[str, Any]:
        """One row's overrides, laid over those of the row that it is `like`."""
        rows: Rows = self.resolved()[table]
        if name not in rows:
            raise UserError(f"{table.upper()} has no row named {name}. {suggest(name, rows)}")
        if name in like:
            raise UserError(f"The row {name} of {table.upper()} is like itself. Remove one `like`.")
        row = dict(rows[name])
        return self.row(table, row.pop("like"), (*like, name)) | row if "like" in row else row

    def overrides(self, names: typing.Iterable[str]) -> dict[str, tuple[Any, str]]:
        """The constants among `names` that were overridden: each one's value, and what set it."""
        found = {}
        for name in names:
            for values, source in [(self.recipe, f"recipe {Path(self.recipe_name).stem}"), (self.flags, "flag")]:
                if name in values and name not in TABLES:
                    found[name] = (values[name], source)
        return {name: entry for name, entry in found.items() if entry[0] != self.constants.get(name)}


def as_text(value: Any) -> str:
    """A value as it is written in a flag."""
    if isinstance(value, tuple | list | dict):
        return ",".join(map(as_text, value))
    if isinstance(value, float):
        return f"{value:g}"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _checked(values: dict[str, Any], source: str, allowed: typing.Collection[str] = TYPES) -> dict[str, Any]:
    checked: dict[str, Any] = {}
    for written, value in values.items():
        name = setting_name(written)
        if name not in allowed:
            raise UserError(f"{written} in {source} is not a setting that belongs there. {suggest(name, allowed)}")
        checked[name] = str(value) if name == "like" else _converted(name, value, source)
        if name in TABLES:
            checked[name] = _checked_rows(name, checked[name], source)
    return checked


def _checked_rows(table: str, rows: Rows, source: str) -> Rows:
    allowed = ["like", *(field.name for section in TABLES[table] for field in fields(section))]
    for name in rows:
        if not re.fullmatch(r"\w[\w.+-]{0,99}", name):
            raise UserError(f"The row {name!r} in {source} also names files. Use letters, digits, _ and - only.")
    return {name: _checked(row, f"the row {name} of {source}", allowed) for name, row in rows.items()}


def _converted(name: str, value: Any, source: str) -> Any:
    kind = TYPES[name]
    bare = typing.get_args(kind)[0] if typing.get_origin(kind) is typing.Annotated else kind
    shape = typing.get_origin(bare)
    given = str(value) if isinstance(value, Path) else value
    try:
        if shape is tuple and not isinstance(given, list | tuple):
            everything = name == "folds" and given == "all"
            given = [] if everything else [part.strip() for part in str(given).split(",") if part.strip()]
        elif shape is dict and isinstance(given, str):
            given = tomllib.loads(f"table = {given}")["table"]
        elif bare is float and isinstance(given, str):
            given = float(given)
        elif bare is bool and isinstance(given, str):
            given = {"on": True, "yes": True, "off": False, "no": False}.get(given.lower(), given)
        return msgspec.convert(given, kind, strict=False)
    except (ValueError, msgspec.MsgspecError) as error:
        item = typing.get_args(bare)[0] if shape is tuple else bare
        choices = typing.get_args(item) if typing.get_origin(item) is typing.Literal else ()
        rule = f"Choose from {', '.join(map(str, choices))}" if choices else str(error).split(", got")[0]
        raise UserError(f"{name.upper()} cannot be {value!r} in {source}. {rule}.") from error
