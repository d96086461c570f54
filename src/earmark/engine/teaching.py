"""What a unit's teachers tell it."""

from earmark.base.arrays import Array
from earmark.base.config import Machine
from earmark.engine.scoring import Request, scores_for
from earmark.engine.units import Unit
from earmark.methods.selection import relabel


def noisy_targets(unit: Unit, machine: Machine) -> Array:
    """The given labels, or soft ones if the unit has teachers."""
    if not unit.teachers or not len(unit.noisy):
        return unit.noisy.truth
    requests = [Request(t, clips, for_training=True) for t, clips in zip(unit.teachers, unit.lessons, strict=True)]
    return relabel(unit.noisy.truth, scores_for(requests, machine, "relabelling"))
