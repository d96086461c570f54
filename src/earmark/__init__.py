"""Audio tagging from a few trusted labels and many noisy ones."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from earmark.deploy.tagger import Tagger

__all__ = ["Tagger"]


def __getattr__(name: str) -> Any:
    # On demand, because every script imports this package, and Tagger brings torch with it.
    if name == "Tagger":
        from earmark.deploy.tagger import Tagger

        return Tagger
    raise AttributeError(f"module 'earmark' has no attribute {name!r}")
