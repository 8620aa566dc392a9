import numpy as np
import pytest

import sparsefluid as fluid
from tables import Counting, table


def test_assign_look_up_and_erase(place):
    model = Counting(place, width=2)
    w = table()
    assert (len(w), 5 in w, w.lookup([5]).tolist(), w.erase([5])) == (0, False, [[0, 0]], 0)
    w.assign([5, -(2**63), 2**64 - 1], [[1, 2], [3, 4], [5, 6]])
    w.assign(np.int32([[5], [0]]), np.float64([[7, 8], [9, 10]]))
    w.assign([], [])
    assert list(w) == [5, -(2**63), -1, 0]
    assert w.contains(np.uint64([0, 1, 2**63])).tolist() == [True, False, True]
    assert w.lookup([-1, 6, 5]).tolist() == [[5, 6], [0, 0], [7, 8]]
    assert w.erase([5, 5, 6, -1]) == 2
    assert model.step([0, -(2**63), 5]) == [9, 3, 1]
    expected = {"keys": 3, "inserted": 5, "refused": 0, "evicted": 0, "erased": 2, "steps": 1}
    assert w.stats() == expected | {"bytes": w.stats()["bytes"]}


def test_assign_needs_no_count_and_pushes_out_the_oldest(place):
    model = Counting(place, min_count=2, max_keys=2)
    model.step([1, 1, 2, 2])
    table().assign([3], [[9]])
    assert sorted(table()) == [2, 3]
    with pytest.raises(fluid.Error, match="3 keys to a table whose max_keys is 2"):
        table().assign([4, 5, 6], np.ones((3, 1)))


@pytest.mark.parametrize(
    ("keys", "rows", "message"),
    [
        ([1, 2, 1], np.ones((3, 2)), "1 is at positions 0 and 2"),
        ([1, 2], np.ones((3, 2)), "2 keys, but 3 rows"),
        ([1], np.ones((1, 3)), "rows of width 2"),
        ([1], np.ones(2), r"shape \[rows, width\]"),
        ([1.0], np.ones((1, 2)), "keys must be integers"),
    ],
)
def test_a_bad_assign_changes_nothing(place, keys, rows, message):
    Counting(place, width=2).step([1])
    with pytest.raises((TypeError, fluid.Error), match=message):
        table().assign(keys, rows)
    assert np.array(table().get_tensor()).tolist() == [[2, 2]]


def test_chunks_visit_each_key_once_while_the_table_changes(place):
    model = Counting(place)
    table().assign(range(100), np.arange(100)[:, None])
    seen = []
    for keys, rows in table().chunks(30):
        assert keys.tolist() == rows[:, 0].tolist()
        seen.append(keys.tolist())
        table().erase([*keys, *range(30, 61)])
        model.step([1000 + len(seen)])
    assert seen == [[*range(30)], [*range(61, 90)], [*range(90, 100)]]


def test_to_arrow(place):
    model = Counting(place, width=3, dtype="float16")
    assert table().to_arrow().num_rows == 0
    model.step([4, -4, 4])
    assert table().to_arrow().to_pydict() == {"key": [4, -4], "row": [[3, 3, 3], [2, 2, 2]]}
