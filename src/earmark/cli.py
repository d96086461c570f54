"""The `earmark` command."""

import argparse
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from earmark.base.errors import UserError
from earmark.base.flags import parse_flags
from earmark.base.scripts import HOME, SCRIPTS, load_scripts
from earmark.base.settings import Settings
from earmark.launch import plain_errors, run_stages

RUN_HELP = "Run all six stages. Each flag goes to the stages that take it."


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    with plain_errors():
        if arguments[:1] == ["run"]:
            scripts = load_scripts()
            flags = parse_flags(arguments[1:], SCRIPTS, scripts, program="earmark run", description=RUN_HELP)
            run_stages(SCRIPTS, scripts, flags)
        else:
            options = vars(_parser().parse_args(arguments))
            options.pop("command")(**options)


def demo(folder: Path) -> None:
    """Write a small generated competition."""
    from earmark.data.demo import write_demo

    if folder.exists() and any(not path.name.startswith(".") for path in folder.iterdir()):
        raise UserError(f"{folder} is not empty. Name a new folder.")
    write_demo(folder)
    print(f"Wrote {folder}. Next: earmark run --recipe=demo --input-dir={folder} --output-dir=demo-output")


def init(folder: Path) -> None:
    """Copy the six scripts and the recipes out for editing."""
    files = [*map(Path, SCRIPTS), *(path.relative_to(HOME) for path in sorted(HOME.glob("recipes/*.toml")))]
    for file in files:
        if (folder / file).exists():
            raise UserError(f"{folder / file} exists and may hold your edits. Name a new folder, or move that file.")
    for inner in ("recipes", "input"):
        (folder / inner).mkdir(parents=True, exist_ok=True)
    for file in files:
        shutil.copyfile(HOME / file, folder / file)
    print(f"Wrote the scripts and recipes to {folder}. Put your data in {folder / 'input'}, then run {SCRIPTS[0]}.")


def compare(first: str, second: str, output_dir: Path | None) -> None:
    """Say whether B is really better than A, out of fold."""
    from earmark.runs.comparison import print_comparison
    from earmark.runs.dataset import Dataset

    print_comparison(Dataset(output_dir or Settings(load_scripts(), {}).output), first, second)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="earmark", description="Audio tagging, from raw audio to submission.csv.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("run", help=RUN_HELP)
    for command in (demo, init):
        subparser = commands.add_parser(command.__name__, help=command.__doc__, description=command.__doc__)
        subparser.add_argument("folder", type=Path, metavar="DIR")
        subparser.set_defaults(command=command)
    subparser = commands.add_parser("compare", help=compare.__doc__, description=compare.__doc__)
    for name, metavar in [("first", "A"), ("second", "B")]:
        subparser.add_argument(name, metavar=metavar, help="a row, a submission's number, or an out-of-fold CSV")
    subparser.add_argument("--output-dir", type=Path, metavar="DIR", help="the folder that the scripts wrote")
    subparser.set_defaults(command=compare)
    return parser
