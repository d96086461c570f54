"""The `earmark` command."""

import argparse
import sys
from collections.abc import Sequence

from earmark.base.flags import parse_flags
from earmark.base.scripts import SCRIPTS, load_scripts
from earmark.cli import deployment, project, upkeep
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


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="earmark", description="Audio tagging, from raw audio to submission.csv.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("run", help=RUN_HELP)
    for group in (project, deployment, upkeep):
        group.register(commands)
    return parser
