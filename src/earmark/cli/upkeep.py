"""Commands that look after an output folder."""

from earmark.cli.parsing import Commands


def register(commands: Commands) -> None:
    pass
