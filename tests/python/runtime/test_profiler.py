import itertools
import json
import sys

import pytest

import models
import sparsefluid as fluid


def test_a_profile_prints_time_by_op_and_writes_a_trace(place, tmp_path, capsys):
    models.build()
    exe = models.started(place)
    with fluid.profiler.profile(tmp_path / "trace.json"):
        for seed in range(3):
            exe.run(feed=models.batch(seed))

    by_type = capsys.readouterr().out.partition("\n\n")[0]
    header, *rows = (line.split() for line in by_type.splitlines())
    assert header[:2] == ["op", "calls"]
    assert ["fused_mul", "3"] in [row[:2] for row in rows]
    assert sum(float(row[-1].rstrip("%")) for row in rows) == pytest.approx(100, abs=1)

    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert len(events) == sum(int(row[1]) for row in rows)
    assert all(a["ts"] < a["ts"] + a["dur"] <= b["ts"] for a, b in itertools.pairwise(events))


def test_each_op_is_listed_with_its_layer_and_line(tmp_path, capsys):
    first = sys._getframe().f_lineno
    hidden = fluid.layers.fc(fluid.data("x", [-1, 2]), 3, act="relu")
    loss = fluid.layers.mean(fluid.layers.fc(hidden, 1, name="top.v2"))
    fluid.optimizer.Adam().minimize(loss)
    exe = models.started(fluid.CPUPlace())
    with fluid.profiler.profile(tmp_path / "trace.json"):
        exe.run(feed={"x": [[1, 2]]})

    header, *rows = map(str.split, capsys.readouterr().out.partition("\n\n")[2].splitlines())
    assert (header[:2], header[-1]) == (["op", "layer"], "line")
    lines = {(row[0], row[1]): row[-1].rpartition("test_profiler.py:")[2] for row in rows}
    for op, layer, line in [
        ("fused_mul", "fc_0", 1),
        ("relu_grad", "fc_0", 1),
        ("mul_grad", "fc_0", 1),
        ("mul_grad", "top.v2", 2),
        ("mean_grad", "mean_0", 2),
        ("adam", "top.v2", 3),
    ]:
        assert lines[op, layer] == str(first + line)
    traced = json.loads((tmp_path / "trace.json").read_text())["traceEvents"][0]["args"]
    assert (traced["layer"], "hidden = fluid.layers.fc(" in traced["line"]) == ("fc_0", True)


def test_nothing_is_recorded_outside_the_block_which_does_not_nest(capsys):
    models.build()
    models.started(fluid.CPUPlace())
    with fluid.profiler.profile(), pytest.raises(fluid.Error, match="already on"):
        fluid.profiler.profile().__enter__()
    assert len(capsys.readouterr().out.splitlines()) == 1
