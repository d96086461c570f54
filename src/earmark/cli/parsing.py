"""A command is a function: its name and its docstring are the command's, and its parameters are the options."""

import argparse
from collections.abc import Callable
from typing import TypeAlias

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def add_command(commands: Commands, function: Callable[..., None]) -> argparse.ArgumentParser:
    parser = commands.add_parser(function.__name__, help=function.__doc__, description=function.__doc__)
    parser.set_defaults(command=function)
    return parser
