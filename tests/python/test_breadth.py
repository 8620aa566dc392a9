"""`tools/bench --only breadth` has a case for every op, command and public call that takes data."""

import contextlib
import fnmatch
import pkgutil
from collections import defaultdict
from pathlib import Path

import pytest

from sparsefluid import _native


@pytest.fixture(scope="module")
def breadth():
    pytest.importorskip("torch")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[2] / "tools")
        return pkgutil.resolve_name("benchmark.breadth")


def test_every_op_has_a_case(breadth):
    """Internal ops run inside those that they replace, and gradients with their ops."""
    with contextlib.ExitStack() as cleanup:
        ops = [op for family in breadth.ops.FAMILIES.values() for op in family]
        timed = {it for op in ops for it in op.types(breadth.case.Draw(0, "", 1000, cleanup))}
    schemas = {type: _native.schema(type) for type in _native.op_types()}
    untimed = {
        type for type, it in schemas.items() if not it.internal and not it.is_gradient
    } - timed
    assert untimed == breadth.ops.WITHOUT_CASES.keys()


def test_every_public_call_has_a_case_or_a_reason_for_none(breadth):
    lines = Path(__file__).with_name("public_surface.txt").read_text().splitlines()
    aliases = defaultdict(list)
    for line in lines:
        if line.startswith("sparsefluid "):
            command = " ".join(line.split()[:2])
            aliases[command] = [command]
        elif "(" in line:
            name = line.partition("(")[0]
            call = pkgutil.resolve_name(name)
            aliases[getattr(call, "__func__", call)].append(name.removeprefix("sparsefluid."))
    timed = [name for case in breadth.CASES for name in case.covers]
    excused = [name for names in breadth.calls.WITHOUT_CASES.values() for name in names]

    def is_matched(names, patterns):
        return any(fnmatch.filter(names, pattern) for pattern in patterns)

    assert [names for names in aliases.values() if not is_matched(names, timed + excused)] == []
    everything = [name for names in aliases.values() for name in names]
    assert [pattern for pattern in excused if not is_matched(everything, [pattern])] == []


def test_a_slow_case_and_a_quadratic_one_are_told_from_a_good_one(breadth):
    def verdict(small, tenth, large, peer_growth=10, is_held=True):
        times = zip((small, tenth, large), (1, 10, 10 * peer_growth), strict=True)
        timings = (breadth.Timing(ours, "peer", theirs, is_held) for ours, theirs in times)
        return breadth.Verdict(4, *timings).faults

    assert verdict(1, 10, 100) == verdict(1, 10, 140, peer_growth=15) == []
    assert verdict(1.2, 10, 115) == ["SLOW SMALL", "SLOW LARGE"]
    assert verdict(1, 1, 100) == verdict(50, 50, 700, peer_growth=15, is_held=False) == ["GROWS"]


@pytest.mark.parametrize(("right", "wrong"), [([1.0, 2.0], [1.0, 2.1]), ([2e-4], [0.0])])
def test_an_answer_that_differs_from_the_peers_is_refused(breadth, right, wrong):
    match = breadth.case.Match(lambda: right, {"right": lambda: right})
    breadth.judging.check_agreement(match)
    match.peers["wrong"] = lambda: wrong
    with pytest.raises(RuntimeError, match="differs from that of wrong"):
        breadth.judging.check_agreement(match)
