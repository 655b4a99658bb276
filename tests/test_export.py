"""The exported function equals the model, in a process that never imports this package."""

import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
from helpers import assert_trees_close, untrained_model

import consign_jax
from consign_jax.batching import loader
from consign_jax.config import Preprocessing
from consign_jax.ops.resampling import planes_of
from consign_jax.recordings.frames import heatmap_centres
from consign_jax.recordings.framing import Box
from consign_jax.recordings.jpeg import decode_frame, encode_frame
from consign_jax.recordings.layouts import joints, positions
from consign_jax.recordings.records import Record
from consign_jax.types import FEATURES

ALONE = """
import sys, pathlib, jax, numpy as np
function = jax.export.deserialize(bytearray(pathlib.Path("exported/model.stablehlo").read_bytes()))
for file in sorted(pathlib.Path().glob("in*.npz")):
    np.savez(f"out{file.name}", **function.call(dict(np.load(file))))
assert "consign_jax" not in sys.modules and "flax" not in sys.modules
"""
MODELS = {
    "ensemble": {"streams": ("heatmap", "keypoints")},
    "skeleton": {
        "streams": ("skeleton",),
        "longest_gap": 0.2,
        "options": {"skeleton": {"part_width": 8, "graph": (4,)}},
    },
    "translator": {
        "translator": "spatio_temporal",
        "encoder": {"resnet_width": 0.1, "resnet_layers": 1},
        "tokens": tuple("xyz"),
    },
}


@pytest.mark.parametrize("kind", MODELS)
def test_an_exported_function_takes_any_length_and_matches_the_model(kind, tmp_path, consign, monkeypatch):
    is_video, random = kind == "translator", np.random.default_rng(0)
    inputs = (
        {"stored_size": (10, 8), "keypoint_count": None} if is_video else {"stored_size": None, "keypoint_count": 133}
    )
    settings = Preprocessing(fps=25, frame_size=(50, 40), **inputs)
    network = consign_jax.load(untrained_model(tmp_path / "model", settings, **MODELS[kind])).network
    consign("export", tmp_path / "model", "--out", tmp_path / "exported")
    assert "exists" in consign("export", tmp_path / "model", "--out", tmp_path / "exported", status=2).err

    records = []
    for length in (1, 14):
        frames = [encode_frame(random.integers(0, 256, (8, 10, 3), np.uint8)) for _ in range(length)]
        keypoints = random.uniform(-3, 40, (length, 133, 3)).astype(np.float32)
        given = {"frames": np.stack(list(map(decode_frame, frames)))} if is_video else {"keypoints": keypoints}
        np.savez(tmp_path / f"in{length}.npz", **given)
        placed = Box.fitting((50, 40), 1.25).place(positions(keypoints))
        records.append(Record(length, frames, heatmap_centres(placed, settings), joints(placed)))
    subprocess.run([sys.executable, "-c", ALONE], cwd=tmp_path, check=True)

    # OpenCV rounds its colours to whole levels, so the model is given those colours and not the JPEG's own planes.
    def planes(stored):
        for luma, chroma in (planes_of(decode_frame(data)[None, None]) for data in stored):
            yield [np.asarray(luma[0, 0]), *np.asarray(chroma[0, 0])]

    monkeypatch.setattr(loader, "decode_planes", planes)
    heads = network.card.architecture.ensemble_heads
    reading = network.outputs(records, [1, 14], [*heads, FEATURES])
    for index, length in enumerate((1, 14)):
        outputs = np.load(tmp_path / f"outin{length}.npz")
        for head in heads:
            np.testing.assert_allclose(outputs[head], reading[head][index], atol=2e-4)
        if is_video:
            expected = network.text_search(reading[FEATURES]).decode(network.card.text_decoding)[index].tokens
            assert tuple(outputs["tokens"][:4][outputs["tokens"][:4] > 0]) == expected
    assert_trees_close(consign_jax.load(tmp_path / "exported").network.variables, network.variables, 0)
    weights = safetensors.numpy.load_file(tmp_path / "exported/weights.safetensors")
    np.testing.assert_array_equal(
        weights[f"params/{heads[0]}_classifier/bias"], network.variables["params"][f"{heads[0]}_classifier"]["bias"]
    )
    assert "no substitute for an interpreter" in (tmp_path / "exported/README.md").read_text()
    assert not [path for path in tmp_path.glob("model/**/*") if path.is_file() and bytes(tmp_path) in path.read_bytes()]
