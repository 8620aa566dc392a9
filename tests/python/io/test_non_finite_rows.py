"""`inspect` finds rows that are not finite, and a compact model makes none."""

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import sparsefluid as fluid
from saved_files import rewrite_manifest
from sparsefluid import io
from tables import Counting, table

CPU = fluid.CPUPlace()
PROBLEM = '"w" has NaN or an infinity in 1 of its rows, such as that of key 8'


def spoil_first_checkpoint(folder, bad):
    """Changes the row of key 8, and keeps the chain's checksums right."""
    first, *later = sorted(folder.glob("checkpoint-*"))
    arrays = load_file(path := next(first.glob("*keys*")))
    arrays["rows"][arrays["keys"] == 8, 1] = bad
    save_file(arrays, path)
    rewrite_manifest(first, lambda _: None)
    for parent, child in zip([first, *later], later, strict=False):
        checksum = (parent / "manifest.xxh3").read_text()
        rewrite_manifest(child, lambda it, checksum=checksum: it["parent"].update(xxh3=checksum))


@pytest.mark.parametrize(
    ("dtype", "bad"), [("float32", np.nan), ("float16", -np.inf), ("bfloat16", 0x7F80)]
)
@pytest.mark.parametrize("mend", ["assign", "erase"])
def test_a_checkpoint_has_a_problem_until_the_row_is_replaced(tmp_path, dtype, bad, mend):
    model = Counting(CPU, 2, dtype=dtype)
    for keys in ([7, 8, 9], [7]):
        model.step(keys)
        io.save_checkpoint(model.exe, tmp_path, incremental=True)
    table().assign([8], [[1, 1]]) if mend == "assign" else table().erase([8])
    io.save_checkpoint(model.exe, tmp_path, incremental=True)
    assert io.inspect(tmp_path)["problems"] == []
    spoil_first_checkpoint(tmp_path, bad)
    assert io.inspect(tmp_path)["problems"] == [f"checkpoint {n}: {PROBLEM}" for n in (1, 2)]
    assert io.inspect(tmp_path / "checkpoint-000002")["problems"] == [f"checkpoint 2: {PROBLEM}"]
    io.load_checkpoint(model.exe, tmp_path, number=2)
    assert np.isfinite(table().lookup([7, 8])).tolist() == [[True, True], [True, False]]


@pytest.mark.parametrize("has_program", [True, False])
def test_fluids_files_are_searched_too(tmp_path, has_program):
    model = Counting(CPU, 2)
    table().assign([7, 8], [[1, 2], [3, 12345]])
    if has_program:
        io.save_inference_model(tmp_path, ["keys"], [model.rows], model.exe)
    else:
        io.save_persistables(model.exe, tmp_path)
    assert io.inspect(tmp_path)["problems"] == []
    good, bad = np.float32(12345).tobytes(), np.float32(np.inf).tobytes()
    with io.replace_files(tmp_path) as draft:
        (draft / "w").write_bytes((tmp_path / "w").read_bytes().replace(good, bad))
    assert io.inspect(tmp_path)["problems"] == [PROBLEM]

    io.load_vars(model.exe, tmp_path, vars=["w"])
    assert table().lookup([8]).tolist() == [[3, np.inf]]
    with pytest.raises(fluid.Error, match="the row of key 8 has inf, which cannot be served"):
        io.save_compact_model(tmp_path / "live", ["keys"], [model.rows], dtype="float32")
    table().erase([8])
    assert io.save_compact_model(tmp_path / "live", ["keys"], [model.rows]) == 1


@pytest.mark.parametrize(("dtype", "largest"), [("int8", np.float32), ("float16", np.float16)])
def test_the_largest_rows_stay_finite_in_a_compact_model(tmp_path, dtype, largest):
    model, top = Counting(CPU, 2), float(np.finfo(largest).max)
    table().assign([1], [[top, -top]])
    io.save_compact_model(tmp_path, ["keys"], [model.rows], dtype=dtype)
    [rows] = io.load_compact_model(tmp_path).run({"keys": [1]})
    assert rows[0].tolist() == pytest.approx([top, -top])
