import itertools
import json

import pytest

import models
import sparsefluid as fluid


def test_a_profile_prints_time_by_op_and_writes_a_trace(place, tmp_path, capsys):
    models.build()
    exe = models.started(place)
    with fluid.profiler.profile(tmp_path / "trace.json"):
        for seed in range(3):
            exe.run(feed=models.batch(seed))

    header, *rows = (line.split() for line in capsys.readouterr().out.splitlines())
    assert header[:2] == ["op", "calls"]
    assert ["fused_mul", "3"] in [row[:2] for row in rows]
    assert sum(float(row[-1].rstrip("%")) for row in rows) == pytest.approx(100, abs=1)

    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert len(events) == sum(int(row[1]) for row in rows)
    assert all(a["ts"] < a["ts"] + a["dur"] <= b["ts"] for a, b in itertools.pairwise(events))


def test_nothing_is_recorded_outside_the_block_which_does_not_nest(capsys):
    models.build()
    models.started(fluid.CPUPlace())
    with fluid.profiler.profile(), pytest.raises(fluid.Error, match="already on"):
        fluid.profiler.profile().__enter__()
    assert len(capsys.readouterr().out.splitlines()) == 1
