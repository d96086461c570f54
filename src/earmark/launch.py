"""Run stages: flags, the recipe, the lock on the output folder, the time limit, and errors without tracebacks."""

import errno
import io
import shlex
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from earmark.base.artifacts import read_manifest
from earmark.base.deadline import OutOfTime, time_limit
from earmark.base.errors import UserError
from earmark.base.flags import accepted_names, flag, parse_flags
from earmark.base.recipes import portable_name
from earmark.base.scripts import PREPROCESS, PRETRAIN, SCRIPTS, SELECT, Script, load_scripts, stage_of
from earmark.base.settings import Settings, as_text
from earmark.runs.folder import preprocessed, sole_use, stage_manifest
from earmark.runs.receipts import write_receipt

__all__ = ["Settings", "launch"]
OUT_OF_MEMORY = ("out of memory", "allocate memory", "not enough memory", "bad_alloc")  # torch's words for it
NO_MEMORY = "Error: Out of memory. Free some and rerun to resume, or train with a lower BATCH_SIZE or WIDTH."
TRY_AGAIN = 75  # the exit status after the time limit: EX_TEMPFAIL of sysexits.h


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
    from earmark.base.workers import named_workers

    first = Settings(scripts, flags)
    output = _checked_output(stages[0], first)
    first.use_recipe(_recipe_name(stages[0], first, output))
    named_workers(first.resolved().get("workers", ""))  # refuses a mistyped one before any work
    with sole_use(output), time_limit(first.resolved().get("time_limit", 0)):
        for stage in stages:
            started = time.perf_counter()
            names = accepted_names(stage, scripts)
            settings = Settings(scripts, {name: value for name, value in flags.items() if name in names})
            settings.use_recipe(_recipe_name(stage, settings, output))
            settings.flags["output_dir"] = str(output)
            say(f"== {stage}")
            _print_overrides(settings, [name for name in names if name not in ("output_dir", "recipe")])
            scripts[stage].main(settings)
            write_receipt(stage, settings)
            hint = f" Next: {_next_command(stage, scripts, flags)}" if stage == stages[-1] != SCRIPTS[-1] else ""
            say(f"Finished in {duration(time.perf_counter() - started)}.{hint}")


@contextmanager
def plain_errors() -> Iterator[None]:
    """End with a short message on anything that the user, not the code, has to fix."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a log file on Windows cannot hold every label
    try:
        yield
    except UserError as error:
        sys.exit(f"Error: {error}")
    except OutOfTime:
        print(
            "\nStopped before the time limit. To go on, run the same command again, without any --force. "
            "Work is saved after each epoch, so the limit must allow for at least one.",
            file=sys.stderr,
        )
        sys.exit(TRY_AGAIN)
    except KeyboardInterrupt:
        print("\nInterrupted. To resume, run the same command again, without any --force.", file=sys.stderr)
        sys.exit(130)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            sys.exit(
                "Error: The disk is full, or allows no larger file. Free some space and rerun: finished work is kept. "
                "`earmark clean` lists what can go."
            )
        if error.errno == errno.ENOMEM:
            sys.exit(NO_MEMORY)
        if error.filename is None:
            raise
        sys.exit(f"Error: {error.filename}: {error.strerror}. Check the path, and close any program that has it open.")
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not any(t in str(error) for t in OUT_OF_MEMORY):
            raise
        sys.exit(NO_MEMORY)


def _next_command(stage: str, scripts: dict[str, Script], flags: dict[str, str]) -> str:
    """The next script, with the flags that it cannot learn from this one's results."""
    following = SCRIPTS[SCRIPTS.index(stage) + 1]
    needed = set(accepted_names(following, scripts)) - {"force", *([] if stage == SELECT else ["recipe"])}
    repeated = [f"{flag(name)}={shlex.quote(str(value))}" for name, value in flags.items() if name in needed]
    return " ".join(["python", following, *repeated])


def _checked_output(stage: str, settings: Settings) -> Path:
    settings.use_recipe(settings.resolved().get("recipe", ""))
    source = Path(settings.resolved()["input_dir"]).expanduser()
    if stage == PREPROCESS and settings.output.resolve().is_relative_to(source.resolve()):
        raise UserError(f"{settings.output} is inside {source}, which is never written to. Set another --output-dir.")
    return settings.output


def _recipe_name(stage: str, settings: Settings, output: Path) -> str:
    """The recipe given, else that of the run which this stage continues."""
    earlier = None if stage == PREPROCESS else preprocessed(output)
    if not earlier or "recipe" in settings.flags:
        return portable_name(settings.resolved().get("recipe", ""))
    pretrained = read_manifest(stage_manifest(output, PRETRAIN)) if stage > PRETRAIN else {}
    return str((pretrained or read_manifest(earlier))["recipe"])


def _print_overrides(settings: Settings, names: list[str]) -> None:
    from earmark.base.console import say

    by_source: dict[str, list[str]] = {}
    for name, (value, source) in settings.overrides(names).items():
        by_source.setdefault(source, []).append(f"{name.upper()}={as_text(value)}")
    for source, changes in by_source.items():
        say(f"Set by {source}: {' '.join(changes)}")
