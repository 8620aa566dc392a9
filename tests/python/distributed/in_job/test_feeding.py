import contextlib
import itertools

import numpy as np
import pytest

import sparsefluid as fluid
from sparsefluid import distributed

from ..model import Model, assert_same, batch, feed

RANK, SIZE = distributed.rank(), distributed.size()
SLOTS = ["user", "bag", "item", "kind", "label"]


def dataset_of(model, samples, path, kind="QueueDataset"):
    lines = (itertools.chain(*([len(s[name]), *s[name]] for name in SLOTS)) for s in samples)
    path.write_text("".join(" ".join(map(str, line)) + "\n" for line in lines))
    dataset = fluid.DatasetFactory().create_dataset(kind)
    dataset.set_use_var([model.main.global_block().var(name) for name in SLOTS])
    dataset.set_filelist([path])
    dataset.set_batch_size(2)
    return dataset


@pytest.mark.parametrize("source", ["dataset", "loader"])
def test_ranks_with_unequal_data_train_as_one_process(place, tmp_path, source):
    parts = [batch(rank, rows=3 * rank) for rank in range(SIZE)]
    job, expected = Model(place, True), Model(place, False)
    for at in range(0, len(parts[-1]), 2):
        expected.run(feed([sample for part in parts for sample in part[at : at + 2]]))
    if source == "dataset":
        job.exe.train_from_dataset(
            job.main, dataset_of(job, parts[RANK], tmp_path / "part"), job.scope
        )
    else:
        variables = [job.main.global_block().var(name) for name in SLOTS]
        loader = fluid.io.DataLoader.from_generator(variables, 2, iterable=False)
        loader.set_batch_generator(fluid.io.map_readers(feed, fluid.batch(lambda: parts[RANK], 2)))
        loader.start()
        with contextlib.suppress(fluid.core.EOFException):
            while True:
                job.run(None)
    assert_same(job.state(), expected.state())


def test_one_ranks_malformed_text_stops_all(place, tmp_path):
    job = Model(place, True)
    dataset = dataset_of(job, batch(0), tmp_path / "part")
    if RANK == 1:
        (tmp_path / "part").write_text("\n?")
    with pytest.raises(fluid.Error, match="part, line 2"):
        job.exe.train_from_dataset(job.main, dataset, job.scope)


def test_a_global_shuffle_deals_the_samples_evenly(tmp_path):
    samples = [batch(0, 1)[0] | {"user": [100 * RANK + n]} for n in range(7 * RANK)]
    model = Model(fluid.CPUPlace(), False)
    dataset = dataset_of(model, samples, tmp_path / "part", "InMemoryDataset")
    dataset.load_into_memory()
    dataset.global_shuffle()
    feeds = fluid.io.DataLoader.from_dataset(dataset, fluid.CPUPlace(), drop_last=False)
    dealt = distributed.all_gather([n for [f] in feeds for [n] in np.array(f["user"]).tolist()])
    everyone = [100 * rank + n for rank in range(SIZE) for n in range(7 * rank)]
    assert sorted(itertools.chain(*dealt)) == everyone
    assert np.ptp([len(part) for part in dealt]) <= 1
    assert dataset.get_shuffle_data_size(distributed) == len(everyone)


def test_a_programs_state_passes_between_a_job_and_one_process(place, folder):
    expected, job = (Model(place, is_sharded, min_count=2) for is_sharded in (False, True))
    expected.train(range(3))
    job.train(range(3))
    with fluid.scope_guard(job.scope):
        fluid.save(job.main, folder / "model")
    expected.train(range(3, 5))
    for is_sharded in (False, True):
        resumed = Model(place, is_sharded, min_count=2)
        with fluid.scope_guard(resumed.scope):
            fluid.load(resumed.main, folder / "model")
        resumed.train(range(3, 5))
        assert_same(resumed.state(), expected.state())
