"""The description of a network, which needs no torch."""

from dataclasses import dataclass

from earmark.base.config import Features, Model

MIN_SIDE = 16  # the built-in networks' total stride


@dataclass(frozen=True)
class Blueprint:
    """All that is needed to rebuild a network and feed it."""

    model: Model
    features: Features
    classes: tuple[str, ...]
    window: int  # frames a crop

    @property
    def architecture(self) -> str:
        """The same for networks that differ only in their weights."""
        shaping = ("network", "width", "depth", "image_size", "block", "frequency_aware", "receptive_field", "dropout")
        sizes = (self.features.channels, self.features.n_mels, self.window, len(self.classes), self.model.batch_size)
        return repr([*(getattr(self.model, name) for name in shaping), self.model.dropout_samples, *sizes])
