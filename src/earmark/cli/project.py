"""Commands that set a project up and compare its results."""

import shutil
from pathlib import Path

from earmark.base.errors import UserError
from earmark.base.scripts import HOME, SCRIPTS, load_scripts
from earmark.base.settings import Settings
from earmark.cli.parsing import Commands, add_command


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


def register(commands: Commands) -> None:
    for command in (demo, init):
        add_command(commands, command).add_argument("folder", type=Path, metavar="DIR")
    parser = add_command(commands, compare)
    for name, metavar in [("first", "A"), ("second", "B")]:
        parser.add_argument(name, metavar=metavar, help="a row, a submission's number, or an out-of-fold CSV")
    parser.add_argument("--output-dir", type=Path, metavar="DIR", help="the folder that the scripts wrote")
