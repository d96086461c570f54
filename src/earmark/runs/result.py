"""What stage 05 makes, and hands to the bundle and the report."""

from dataclasses import dataclass

from earmark.base.arrays import Array
from earmark.methods.blending import Blend
from earmark.runs.predictions import Member


@dataclass(frozen=True)
class Result:
    members: list[Member]
    blend: Blend
    scored: Array  # a mask of the curated clips for which every member has out-of-fold scores
    oof: Array
    test: Array  # a row for every test clip, usable or not
