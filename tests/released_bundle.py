"""A bundle as format 1 stores it, written without earmark. Names, shapes and settings are pinned; values are seeded."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

PINNED = json.loads(Path(__file__).with_suffix(".json").read_text())


def write_released_bundle(folder):
    rng, manifest = np.random.RandomState(0), PINNED["bundle.json"]  # RandomState's stream is frozen for good
    sizes = {}
    for file in manifest["members"][0]["weights"]:
        tensors = {name: _values(rng, name, shape) for name, shape in PINNED["shapes"].items()}
        save_file(tensors, folder / file, {"earmark": json.dumps(PINNED["weights_metadata"])})
        sizes[file] = (folder / file).stat().st_size
    fitted = {name: np.array(values) for name, values in PINNED["fitted"].items()}
    save_file(fitted, folder / manifest["fitted"])
    members = [manifest["members"][0] | {"weights": sizes}]
    (folder / "bundle.json").write_text(json.dumps(manifest | {"members": members}))


def _values(rng, name, shape):
    if name.endswith("num_batches_tracked"):
        return np.array(1, np.int64)
    if len(shape) > 1 and name.endswith("weight"):
        values = rng.randn(*shape) * np.sqrt(2 / np.prod(shape[1:]))
    else:
        centre = {"mean": -30, "deviation": 20, "weight": 1, "running_var": 1}.get(name.split(".")[-1], 0)
        values = centre + 0.1 * rng.randn(*shape)
    return values.astype(np.float32)
