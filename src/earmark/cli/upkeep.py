"""Commands that look after an output folder."""

import shutil
from pathlib import Path

from earmark.base.artifacts import is_locked
from earmark.base.errors import UserError
from earmark.base.scripts import load_scripts
from earmark.base.settings import Settings
from earmark.cli.parsing import Commands, add_command
from earmark.runs.folder import preprocessed, sole_use


def status(output_dir: Path | None) -> None:
    """Show what is done, what is stale and why, and disk use."""
    from earmark.base.console import size_text
    from earmark.runs.status import DONE, NOT_NEEDED, stage_states
    from earmark.runs.storage import disk_use

    output = _output(output_dir)
    running, states = is_locked(output), stage_states(output, load_scripts())
    for stage, state in states.items():
        print(f"{stage:<20}{state.verdict:<12}{state.detail}".rstrip())
    if running:
        print(f"\nA run is using {output} now.")
    elif waiting := [stage for stage, state in states.items() if state.verdict not in (DONE, NOT_NEEDED)]:
        print(f"\nNext: {waiting[0]}, with any flags that you gave it before.")

    # Models first, so that a bundle's hard links to them count there.
    sizes = disk_use(sorted(output.iterdir(), key=lambda path: path.name != "models"))
    parts = {f"{path.name}/": size for path, size in sizes.items() if path.is_dir() and path.name[0] != "."}
    parts = dict(sorted(parts.items(), key=lambda part: -part[1]))
    parts["other files"] = sum(sizes.values()) - sum(parts.values())
    print(
        f"\n{output} takes {size_text(sum(sizes.values()))}, and {size_text(shutil.disk_usage(output).free)} is free."
    )
    for name, size in parts.items():
        print(f"{size_text(size):>11}  {name}")
    print("`earmark clean` lists what nothing refers to.")


def clean(output_dir: Path | None, delete: bool, delete_weights: bool) -> None:
    """List what nothing refers to, and delete it only if told to."""
    from earmark.base.console import size_text
    from earmark.runs.storage import disk_use, unused

    output = _output(output_dir)
    preprocessed(output)
    with sole_use(output):
        found = unused(output)
        if not found:
            print(f"Everything in {output} is in use.")
        for weights, told, title, advice in [
            (False, delete, "Caches and leftovers", "To delete them, add --delete."),
            (
                True,
                delete_weights,
                "Weights",
                "Going back to their settings would reuse them. To delete them for good, add --delete-weights.",
            ),
        ]:
            if entries := [entry for entry in found if entry.weights == weights]:
                sizes = disk_use(entry.path for entry in entries)
                print(f"{title} that nothing refers to:")
                for entry in entries:
                    print(f"{size_text(sizes[entry.path]):>11}  {entry.path}  {entry.description}")
                    if told:
                        _delete(entry.path)
                total = size_text(sum(sizes.values()))
                print(f"Deleted {total}." if told else f"They take {total}, and are kept. {advice}")


def register(commands: Commands) -> None:
    parsers = [add_command(commands, command) for command in (status, clean)]
    for parser in parsers:
        parser.add_argument("--output-dir", type=Path, metavar="DIR", help="the folder that the scripts wrote")
        parser.allow_abbrev = False
    parsers[1].add_argument("--delete", action="store_true", help="delete the caches and leftovers that are listed")
    parsers[1].add_argument("--delete-weights", action="store_true", help="delete the weights that are listed")


def _output(given: Path | None) -> Path:
    settings = Settings(load_scripts(), {"output_dir": given} if given else {})
    settings.use_recipe(settings.resolved().get("recipe", ""))
    if not settings.output.is_dir():
        raise UserError(f"{settings.output} does not exist. Run the scripts first, or set --output-dir.")
    return settings.output


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        for manifest in list(path.rglob("model.json")):  # first, so that half a folder never counts as trained
            manifest.unlink()
        shutil.rmtree(path)
    else:
        path.unlink()
