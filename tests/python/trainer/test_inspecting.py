import json
import shutil
from pathlib import Path

import pytest


def test_info(command):
    status, output, _ = command("info", "--json")
    assert status == 0
    assert list(json.loads(output)) == ["version", "instruction_set", "threads", "devices"]
    assert "instruction set" in command("info")[1]


@pytest.mark.parametrize(
    ("folder", "file", "line"),
    [
        ("checkpoints", "checkpoint-000001/00000-keys.safetensors", "checkpoint 2: adds to 1"),
        ("model", "w", "feeds    user, seen"),
    ],
)
def test_inspect_describes_and_finds_damage(command, tmp_path, folder, file, line):
    path = shutil.copytree(Path(__file__).parents[2] / "formats/1" / folder, tmp_path / folder)
    status, output, _ = command("inspect", path)
    assert (status, line in output, output.endswith("checksums match\n")) == (0, True, True)
    (path / file).write_bytes((path / file).read_bytes()[:-1] + b"?")
    status, output, _ = command("inspect", path, "--json")
    assert status == 1
    assert str(path / file) in json.loads(output)["problems"][0]


def test_inspect_explains_a_folder_of_something_else(command, tmp_path):
    status, output, messages = command("inspect", tmp_path)
    assert (status, output) == (1, "")
    assert "neither checkpoints nor one saved model" in messages
