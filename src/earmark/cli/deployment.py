"""Commands that use a bundle."""

from earmark.cli.parsing import Commands


def register(commands: Commands) -> None:
    pass
