"""Run stages: flags, the recipe, the lock on the output folder, and errors without tracebacks."""

import errno
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from earmark.base.artifacts import read_manifest
from earmark.base.errors import UserError
from earmark.base.flags import accepted_names, parse_flags
from earmark.base.recipes import portable_name
from earmark.base.scripts import PREPROCESS, PRETRAIN, SCRIPTS, Script, load_scripts, stage_of
from earmark.base.settings import Settings, as_text
from earmark.runs.folder import not_preprocessed, stage_manifest

__all__ = ["Settings", "launch"]


def launch(file: str) -> None:
    """Run the script at `file` with the command line's flags."""
    with plain_errors():
        path = Path(file).resolve()
        scripts, stage = load_scripts(path), stage_of(path)
        flags = parse_flags(sys.argv[1:], [stage], scripts, program=path.name, description=scripts[stage].description)
        run_stages([stage], scripts, flags)


def run_stages(stages: Sequence[str], scripts: dict[str, Script], flags: dict[str, str]) -> None:
    """Run each stage with the flags that it takes."""
    from earmark.base.console import duration, say

    output = _checked_output(stages[0], Settings(scripts, flags))
    with _locked(output):
        for stage in stages:
            started = time.perf_counter()
            names = accepted_names(stage, scripts)
            settings = Settings(scripts, {name: value for name, value in flags.items() if name in names})
            settings.use_recipe(_recipe_name(stage, settings, output))
            settings.flags["output_dir"] = str(output)
            say(f"== {stage}")
            _print_overrides(settings, [name for name in names if name not in ("output_dir", "recipe")])
            scripts[stage].main(settings)
            following = SCRIPTS[SCRIPTS.index(stage) + 1 :]
            hint = f" Next: python {following[0]}" if following and stage == stages[-1] else ""
            if hint and "output_dir" in flags:
                hint += f" --output-dir={flags['output_dir']}"
            say(f"Finished in {duration(time.perf_counter() - started)}.{hint}")


@contextmanager
def plain_errors() -> Iterator[None]:
    """End with a short message on anything that the user, not the code, has to fix."""
    try:
        yield
    except UserError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        print("\nInterrupted. Run the same command again to resume.", file=sys.stderr)
        sys.exit(130)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            sys.exit("Error: The disk is full. Free some space and rerun: finished work is kept.")
        if error.filename is None:
            raise
        sys.exit(f"Error: {error.filename}: {error.strerror}. Check the path, and close any program that has it open.")
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not any(t in str(error) for t in ("out of memory", "allocate memory")):
            raise
        sys.exit("Error: Out of memory. Lower --batch-size or --width and rerun: finished work is kept.")


def _checked_output(stage: str, settings: Settings) -> Path:
    settings.use_recipe(settings.resolved().get("recipe", ""))
    source = Path(settings.resolved()["input_dir"]).expanduser()
    if stage == PREPROCESS and settings.output.resolve().is_relative_to(source.resolve()):
        raise UserError(f"{settings.output} is inside {source}, which is never written to. Set another --output-dir.")
    if stage != PREPROCESS and not stage_manifest(settings.output, PREPROCESS).exists():
        raise not_preprocessed(settings.output)
    return settings.output


def _recipe_name(stage: str, settings: Settings, output: Path) -> str:
    """The recipe given, else that of the run which this stage continues."""
    if stage == PREPROCESS or "recipe" in settings.flags:
        return portable_name(settings.resolved().get("recipe", ""))
    pretrained = read_manifest(stage_manifest(output, PRETRAIN)) if stage > PRETRAIN else {}
    return str((pretrained or read_manifest(stage_manifest(output, PREPROCESS)))["recipe"])


def _print_overrides(settings: Settings, names: list[str]) -> None:
    from earmark.base.console import say

    by_source: dict[str, list[str]] = {}
    for name, (value, source) in settings.overrides(names).items():
        by_source.setdefault(source, []).append(f"{name.upper()}={as_text(value)}")
    for source, changes in by_source.items():
        say(f"Set by {source}: {' '.join(changes)}")


@contextmanager
def _locked(output: Path) -> Iterator[None]:
    from filelock import FileLock, Timeout

    output.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(output / ".lock").acquire(timeout=0)
    except Timeout as error:
        raise UserError(f"Another run is using {output}. Wait for it, or set another --output-dir.") from error
    with held:
        yield
