"""Threads that serve, read, set and fork while another trains."""

import contextlib
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import models
import sparsefluid as fluid
from sparsefluid import layers
from sparsefluid.initializer import Constant
from values import read_rows, read_tensor

SIZE = 1 << 14
FEED = {"keys": [3]}


class Counters:
    """Every step adds 1 to each number of two dense weights, a fixed row and a growing row."""

    def __init__(self, place):
        keys = layers.data("keys", [1], dtype="int64")
        zeros = {name: fluid.ParamAttr(name, Constant()) for name in ("a", "b", "fixed", "growing")}
        self.values = [
            layers.scale(layers.create_parameter([SIZE], "float32", attr=zeros["a"]), 2) * 0.5,
            layers.embedding(keys, [4, SIZE], is_sparse=True, param_attr=zeros["fixed"]),
            layers.sparse_embedding(keys, SIZE, param_attr=zeros["growing"]),
            layers.scale(layers.create_parameter([SIZE], "float32", attr=zeros["b"]), 2) * 0.5,
        ]
        self.test = fluid.default_main_program().clone(for_test=True)
        fluid.optimizer.SGD(1).minimize(0 - layers.sum(list(map(layers.reduce_sum, self.values))))
        self.trainer = models.started(place)

    def step(self):
        self.trainer.run(feed=FEED)

    def server(self, place):
        exe = fluid.Executor(place)
        return lambda: one_value(*exe.run(self.test, FEED, self.values))


def one_value(*arrays):
    [value] = np.unique(np.concatenate([array.ravel() for array in arrays]))
    return value


@contextlib.contextmanager
def repeating(*jobs):
    """Each runs over and over on a thread of its own. Their failures are raised at the end."""
    done = threading.Event()

    def repeat(job):
        job()
        while not done.is_set():
            job()

    with ThreadPoolExecutor(len(jobs)) as pool:
        running = [pool.submit(repeat, job) for job in jobs]
        try:
            yield
        finally:
            done.set()
    for job in running:
        job.result()


def test_servers_and_readers_see_the_weights_of_one_step(place):
    model = Counters(place)
    weight = fluid.global_scope().var("a").get_tensor()

    def hold_a_view():
        view = np.asarray(weight)
        first = one_value(view)
        threading.Event().wait(0.001)
        assert one_value(view) == first

    with repeating(model.server(place), model.server(place), hold_a_view):
        for _ in range(200):
            model.step()
    assert model.server(place)() == 200


def test_two_threads_that_train_dense_weights_lose_no_step(place):
    w = layers.create_parameter([SIZE], "float32", "w", default_initializer=Constant())
    fluid.optimizer.SGD(1).minimize(0 - layers.reduce_sum(w))
    models.started(place)

    def train(_):
        exe = fluid.Executor(place)
        for _ in range(200):
            exe.run()

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(train, range(2)))
    assert one_value(read_tensor("w")) == 400


def test_a_weight_can_be_set_while_others_serve_it(place):
    w = layers.create_parameter([SIZE], "float32", "w", default_initializer=Constant())
    copies = [layers.scale(w, 2) * 0.5, layers.scale(w, 4) * 0.25]
    exe, weight = models.started(place), fluid.global_scope().var("w").get_tensor()
    with repeating(lambda: one_value(*exe.run(fetch_list=copies))):
        for value in range(300):
            weight.set(np.full(SIZE, value, np.float32), place)
    assert one_value(*exe.run(fetch_list=copies)) == 299


def test_a_server_on_the_cpu_takes_turns_with_a_trainer_elsewhere(place):
    model = Counters(place)
    serve = model.server(fluid.CPUPlace())
    with repeating(serve):
        for _ in range(40):
            model.step()
    assert serve() == 40


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
def test_a_child_forked_during_training_reads_whole_steps():
    place = fluid.CPUPlace()
    model = Counters(place)
    model.step()
    serve = model.server(place)
    with repeating(model.step, model.server(place)):
        for _ in range(12):
            if (child := os.fork()) == 0:
                is_whole = False
                try:
                    signal.signal(signal.SIGALRM, signal.SIG_DFL)
                    signal.alarm(20)
                    is_whole = serve() == one_value(read_tensor("a"), read_rows("growing").values)
                    fluid.Executor(place).run(feed=FEED)
                finally:
                    os._exit(0 if is_whole else 1)
            assert os.waitpid(child, 0)[1] == 0
