import json

from torch.testing import assert_close


def assert_same_state(found, stored):
    """A head is compared as JSON, and is written in the newest version whatever was loaded."""
    found, stored = dict(found), dict(stored)
    ours, theirs = (json.loads(bytes(state.pop("head").tolist())) for state in (found, stored))
    assert ours == theirs | {"version": 2}
    assert_close(found, stored)
