"""Tell one recording from another, whatever its file's name or lossless format."""

import xxhash

from earmark.base.arrays import Array


def audio_fingerprint(samples: Array, rate: int) -> str:
    return xxhash.xxh3_64_hexdigest(samples.data, seed=rate)
