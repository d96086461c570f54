"""Every constant is also a flag."""

import argparse
from collections.abc import Sequence
from dataclasses import fields

from earmark.base.config import Machine
from earmark.base.errors import UserError, suggest
from earmark.base.scripts import FINETUNE, PREDICT, PREPROCESS, PRETRAIN, SELECT, Script
from earmark.base.settings import TYPES, as_text


def accepted_names(stage: str, scripts: dict[str, Script]) -> list[str]:
    """A stage's own constants, and those that it borrows from another script."""
    machine = [field.name for field in fields(Machine)]
    borrowed = {PREPROCESS: ["workers"], SELECT: list(scripts[PRETRAIN].constants), FINETUNE: machine, PREDICT: machine}
    shared = ["output_dir", "recipe", "time_limit"]
    return list(dict.fromkeys([*scripts[stage].constants, *shared, *borrowed.get(stage, [])]))


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def parse_flags(
    arguments: Sequence[str], stages: Sequence[str], scripts: dict[str, Script], *, program: str, description: str
) -> dict[str, str]:
    """The flags that were given, as text, for any of these stages."""
    names = {name for stage in stages for name in accepted_names(stage, scripts)}
    parser = argparse.ArgumentParser(
        prog=program,
        usage="%(prog)s [--name=value ...]",
        description=description,
        allow_abbrev=False,
        argument_default=argparse.SUPPRESS,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    for stage in dict.fromkeys([*stages, PRETRAIN, PREPROCESS]):
        group = parser.add_argument_group(f"constants of {stage}")
        comments = scripts[stage].comments()
        for name, default in scripts[stage].constants.items():
            if name in names:
                names.remove(name)
                text = f"{comments.get(name, '')} [{as_text(default) or 'none'}]".replace("%", "%%")
                if TYPES.get(name) is bool:
                    group.add_argument(flag(name), metavar="BOOL", help=text, nargs="?", const="true")
                else:
                    group.add_argument(flag(name), metavar="X", help=text)
    given, unknown = parser.parse_known_args(arguments)
    if unknown:
        raise UserError(_unknown_flag(unknown[0].split("=")[0], stages, scripts))
    return vars(given)


def _unknown_flag(written: str, stages: Sequence[str], scripts: dict[str, Script]) -> str:
    if not written.startswith("-"):
        return f"{written} is not a flag. Write settings as --name=value, and lists with commas and no spaces."
    known = [flag(name) for stage in stages for name in accepted_names(stage, scripts)]
    for owner, script in scripts.items():
        if written in map(flag, script.constants):
            return f"{written} belongs to {owner}. Give it to that script; later stages learn it from there."
    return f"There is no flag {written}. {suggest(written.lower(), known)}"
