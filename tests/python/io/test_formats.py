"""Files that earlier releases saved. Never regenerate them: add a folder for a new version."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file

import sparsefluid as fluid
from saved_files import FORMATS
from tables import table

# A version's folder has only the parts that changed in it. The trainer's tests read the others.
VERSIONS = sorted(path.parent for path in FORMATS.glob("*/training_program"))
each_version = pytest.mark.parametrize("folder", VERSIONS, ids=lambda path: path.name)


def expected_in(folder):
    return json.loads((folder / "expected.json").read_text())


def feed_of(batch):
    return {**batch, "seen": (np.array(batch["seen"][0]), batch["seen"][1])}


def mix(z):
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def partition_of(key):
    return mix((int(key) + 0x9E3779B97F4A7C15) % 2**64) >> 54


@each_version
def test_training_goes_on_from_a_stored_checkpoint(place, folder):
    expected, exe = expected_in(folder), fluid.Executor(place)
    program = fluid.Program.parse_from_string((folder / "training_program").read_bytes())
    assert fluid.io.load_checkpoint(exe, folder / "checkpoints", program) == {"step": 6}
    assert sorted(table()) == expected["keys"]
    assert table().lookup(expected["keys"]).tolist() == expected["rows"]

    losses = [exe.run(program, feed_of(b), [expected["loss"]])[0][0] for b in expected["batches"]]
    assert losses == pytest.approx(expected["losses"], rel=1e-4)
    assert sorted(table()) == expected["final_keys"]
    assert table().stats().items() >= expected["final_counts"].items()


@each_version
def test_a_stored_model_predicts_what_it_did(place, folder):
    expected, exe = expected_in(folder), fluid.Executor(place)
    assert fluid.io.inspect(folder / "model")["problems"] == []
    program, feeds, targets = fluid.io.load_inference_model(folder / "model", exe)
    feed = feed_of({name: expected["batches"][0][name] for name in feeds})
    np.testing.assert_allclose(exe.run(program, feed, targets)[0], expected["scores"], atol=1e-6)


def test_the_manual_is_enough_to_read_a_checkpoint():
    assert [partition_of(0), partition_of(-1)] == [904, 915]
    rows = {}
    for path in sorted(VERSIONS[0].glob("checkpoints/*/manifest.json")):
        for file in json.loads(path.read_text())["files"]:
            arrays = load_file(path.with_name(file["name"]))
            for key in arrays.get("removed", []):
                del rows[key]
            if "keys" in arrays:
                widened = (arrays["rows"].astype(np.uint32) << 16).view(np.float32)
                rows |= zip(arrays["keys"].tolist(), widened.tolist(), strict=True)
                partitions = [partition_of(key) for key in arrays["keys"]]
                assert partitions == sorted(partitions)
                assert file["partitions"] == [partitions[0], partitions[-1]]
    expected = expected_in(VERSIONS[0])
    assert rows == dict(zip(expected["keys"], expected["rows"], strict=True))
