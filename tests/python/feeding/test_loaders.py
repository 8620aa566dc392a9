import itertools
import random
import threading

import numpy as np
import pytest

import sparsefluid as fluid
from sparsefluid import io, layers

SAMPLES = [([k, 0.5], [k] * (k % 3), k % 2) for k in range(7)]


def inputs():
    words = fluid.data("words", [None, 1], "int64", lod_level=1)
    return [fluid.data("x", [None, 2]), words, fluid.data("label", [None, 1], "int64")]


class Model:
    def __init__(self, place, **loader):
        self.main, self.scope, self.exe = fluid.Program(), fluid.Scope(), fluid.Executor(place)
        with fluid.program_guard(self.main, startup := fluid.Program()), fluid.unique_name.guard():
            self.inputs = x, words, label = inputs()
            self.loader = io.DataLoader.from_generator(self.inputs, 2, **loader)
            bag = layers.sequence_pool(layers.sparse_embedding(words, 2), "sum")
            logits = layers.fc([x, bag], 2)
            self.loss = layers.mean(layers.softmax_with_cross_entropy(logits, label))
            fluid.optimizer.SGD(0.1).minimize(self.loss)
        self.exe.run(startup, scope=self.scope)

    def step(self, feed=None, program=None):
        return self.exe.run(program or self.main, feed, [self.loss], scope=self.scope)[0].item()


def losses_when_fed_by_hand(place, size):
    model = Model(place)
    feeder = fluid.DataFeeder(model.inputs, place)
    return [model.step(feeder.feed(SAMPLES[at : at + size])) for at in range(0, 7, size)]


def in_columns():
    for some in fluid.batch(lambda: SAMPLES, 2)():
        x, words, labels = zip(*some, strict=True)
        flat, offsets = np.int64([*itertools.chain(*words)]), np.cumsum([0, *map(len, words)])
        yield np.float64(x), (flat, offsets), list(labels)


@pytest.mark.parametrize(
    "give",
    [
        lambda loader, place: loader.set_sample_generator(lambda: SAMPLES, 2, False, place),
        lambda loader, place: loader.set_sample_list_generator(io.batch(lambda: SAMPLES, 2), place),
        lambda loader, place: loader.set_batch_generator(in_columns, [place]),
    ],
)
def test_every_kind_of_loader_trains_as_feeding_by_hand_does(place, give):
    expected, model = losses_when_fed_by_hand(place, 2), Model(place)
    assert [model.step(feed) for feed in give(model.loader, place)()] == expected
    assert len(list(model.loader)) == 4

    model = Model(place, iterable=False)
    give(model.loader, place)
    with pytest.raises(fluid.Error, match="call its start"):
        model.step()
    model.loader.start()
    assert [model.step() for _ in expected] == expected
    for _ in range(2):
        with pytest.raises(fluid.core.EOFException):
            model.step()
    model.loader.reset()
    model.loader.start()
    test = model.main.clone(for_test=True)
    by_hand = model.step(fluid.DataFeeder(model.inputs, place).feed(SAMPLES[:2]), test)
    assert model.step(None, test) == by_hand
    model.loader.reset()


@pytest.mark.parametrize("drop_last", [True, False])
@pytest.mark.parametrize("iterable", [True, False])
def test_several_places_make_one_step_on_the_joined_batch(place, iterable, drop_last):
    model, places = Model(place, iterable=iterable, drop_last=drop_last), [place] * 3
    model.loader.set_sample_generator(lambda: SAMPLES, 1, places=places)
    program = fluid.CompiledProgram(model.main).with_data_parallel(model.loss.name, places=places)
    expected = losses_when_fed_by_hand(place, 3)[: 2 if drop_last else 3]
    feeds = list(model.loader) if iterable else [model.loader.start()] * len(expected)
    with pytest.warns(UserWarning, match="the 3 places act as one") as warned:
        assert [model.step(feed, program) for feed in feeds] == expected
    assert [warning.filename for warning in warned] == [__file__]
    refusal = "batches for 3 places" if iterable else "no more batches"
    with pytest.raises((fluid.Error, fluid.core.EOFException), match=refusal):
        model.step(feeds[0], None if iterable else program)


def size_along(axis, costs):
    return layers.shape(costs)[axis].astype("float32")


LOSSES = {
    "mean": layers.mean,
    "sum": layers.reduce_sum,
    "scaled sums": lambda costs: layers.reduce_sum(costs) / 3 + layers.reduce_sum(costs * costs),
    "mean of rows' sums": lambda costs: layers.mean(layers.reduce_sum(costs, 1)),
    "sum of rows' means": lambda costs: layers.reduce_sum(layers.reduce_mean(costs, 1)),
    "sum by count": lambda costs: layers.reduce_sum(costs) / layers.reduce_sum(costs * 0 + 1),
    "sum by batch size": lambda costs: layers.reduce_sum(costs / size_along(0, costs)),
    "sum by width": lambda costs: layers.reduce_sum(costs) / size_along(1, costs),
}


def gradient_of(loss_of):
    costs = layers.square(layers.fc(fluid.data("x", [None, 2]), 3, bias_attr=False))
    loss = loss_of(costs)
    [(_, gradient)] = fluid.backward.append_backward(loss)
    exe = fluid.Executor(fluid.CPUPlace())
    exe.run(fluid.default_startup_program())
    return exe, loss, gradient


@pytest.mark.filterwarnings("ignore:the 3 places act as one")
@pytest.mark.parametrize(("strategy", "join"), [("CoeffNumDevice", np.mean), ("One", np.sum)])
@pytest.mark.parametrize("loss_of", LOSSES.values(), ids=LOSSES)
def test_several_places_give_the_gradient_of_their_parts(loss_of, strategy, join):
    exe, loss, gradient = gradient_of(loss_of)
    parts = [{"x": part} for part in np.arange(12, dtype="float32").reshape(3, 2, 2)]
    build = fluid.BuildStrategy()
    build.gradient_scale_strategy = build.GradientScaleStrategy[strategy]
    program = fluid.CompiledProgram(fluid.default_main_program())
    program.with_data_parallel(loss.name, build, places=fluid.cpu_places(3))
    expected = join([exe.run(None, part, [gradient])[0] for part in parts], axis=0)
    np.testing.assert_allclose(exe.run(program, parts, [gradient])[0], expected, rtol=1e-5)


@pytest.mark.parametrize(
    "loss_of",
    [
        lambda costs: layers.reduce_sum(costs) + layers.mean(costs),
        lambda costs: layers.sqrt(layers.reduce_sum(costs)),
        layers.reduce_max,
    ],
)
def test_several_places_refuse_a_loss_whose_parts_would_give_another_gradient(loss_of):
    exe, loss, gradient = gradient_of(loss_of)
    program = fluid.CompiledProgram(fluid.default_main_program())
    program.with_data_parallel(loss.name, places=fluid.cpu_places(2))
    with pytest.raises(ValueError, match="a mean or a sum over the samples"):
        exe.run(program, {"x": np.ones((4, 2), "float32")}, [gradient])


def test_the_faces_of_an_executor(monkeypatch):
    monkeypatch.delenv("CPU_NUM", raising=False)
    x = fluid.data("x", [None, 1])
    doubled, feed, exe = x * 2, {"x": np.float32([[3]])}, fluid.Executor(fluid.CPUPlace())
    assert fluid.ParallelExecutor(use_cuda=False).run([doubled.name], feed)[0].tolist() == [[6]]
    compiled = fluid.CompiledProgram(fluid.default_main_program())
    assert [r.item() for r in exe.run(compiled, [feed], [[x, doubled.name]])] == [3, 6]
    [[unmerged]] = exe.run(compiled.with_data_parallel(), feed, [doubled], return_merged=False)
    assert unmerged.tolist() == [[6]]

    build, execution = fluid.BuildStrategy(), fluid.ExecutionStrategy()
    build.reduce_strategy = fluid.BuildStrategy.ReduceStrategy.Reduce
    with pytest.raises(AttributeError):
        build.fuse_everything = True
    build.gradient_scale_strategy = fluid.BuildStrategy.GradientScaleStrategy.Customized
    with pytest.raises(ValueError, match="gradient_scale_strategy"):
        compiled.with_data_parallel(build_strategy=build)
    execution.num_iteration_per_run = 5
    with pytest.raises(ValueError, match="num_iteration_per_run"):
        compiled.with_data_parallel(exec_strategy=execution)
    exe.close()
    with pytest.raises(fluid.Error, match="closed"):
        exe.run(feed=feed)


def test_a_script_can_ask_for_a_release_and_for_a_gpu():
    fluid.require_version("1.6", "1.8.5")
    for bounds in [("2.0.0",), ("1.6", "1.8")]:
        with pytest.raises(RuntimeError, match=r"follows Fluid 1\.8\.5"):
            fluid.require_version(*bounds)
    has_gpu = bool(fluid.core.machine_info()["gpus"])
    assert fluid.is_compiled_with_cuda() == has_gpu == (fluid.Executor().place != fluid.CPUPlace())


def test_a_script_may_declare_an_input_twice_if_it_agrees_with_itself():
    assert inputs() == inputs()
    assert fluid.default_main_program().block(0).var("x").shape == (-1, 2)
    with pytest.raises(fluid.Error, match='already has a variable "x"'):
        fluid.data("x", [None, 2], "float64")


def test_the_older_readers_are_loaders(place):
    reader = layers.py_reader(2, [(-1, 2), (-1, 1)], ["float32", "int64"])
    x, label = layers.read_file(layers.double_buffer(reader))
    reader.decorate_paddle_reader(lambda: [[([1, 2], 3)]])
    reader.start()
    assert [r.tolist() for r in fluid.Executor(place).run(None, None, [x, label])] == [
        [[1, 2]],
        [[3]],
    ]
    listed = io.PyReader([label], 1, return_list=True)
    listed.decorate_sample_generator(lambda: [[4], [5], [6]], 2, places=place)
    assert [np.array(tensor).tolist() for [[tensor]] in listed()] == [[[4], [5]]]


def test_a_loader_copies_each_batch_stays_within_its_capacity_and_stops_when_left():
    made, threads, is_full = [], set(), threading.Event()

    def reusing():
        array = np.zeros((1, 1), np.float32)
        threads.add(threading.current_thread())
        for number in itertools.count():
            made.append(number)
            array[:] = number
            if number == 4:
                is_full.set()
            yield [array]

    loader = io.DataLoader.from_generator([fluid.data("x", [None, 1])], 3)
    steps = loader.set_batch_generator(reusing)()
    first = list(itertools.islice(steps, 2))
    assert is_full.wait(60)
    del steps
    assert [np.array(feed["x"]).item() for [feed] in first] == [0, 1]
    assert (len(made), [thread.is_alive() for thread in threads]) == (5, [False])


def test_a_readers_error_comes_after_its_good_batches():
    def failing():
        yield [[1.0]]
        raise KeyError("no such user")

    loader = io.DataLoader.from_generator([fluid.data("x", [None, 1])], 3)
    steps = loader.set_sample_generator(failing, 1)()
    assert np.array(next(steps)[0]["x"]).tolist() == [[1]]
    with pytest.raises(KeyError, match="no such user"):
        next(steps)
    with pytest.raises(TypeError, match="must be a function"):
        loader.set_batch_generator(failing())
    with pytest.raises(ValueError, match="capacity must be a positive integer"):
        io.DataLoader.from_generator(fluid.default_main_program().list_vars())


def test_samples_may_spell_numbers_but_no_id_is_rounded():
    feeder = fluid.DataFeeder(inputs(), fluid.CPUPlace())
    feed = feeder.feed([(["1", "2.5"], [str(2**64 - 1), 2**53 + 1], 1.0)])
    assert [np.array(t).tolist() for t in feed.values()] == [[[1, 2.5]], [[-1], [2**53 + 1]], [[1]]]
    for label in (0.5, 2.0**53, np.float32(2**24), float("nan"), "1.5", None):
        with pytest.raises(fluid.Error, match="do not fit"):
            feeder.feed([([0, 0], [], label)])


def test_a_sample_may_have_several_rows():
    feeder = fluid.DataFeeder(inputs()[:1], fluid.CPUPlace())
    feed = feeder.feed([[[[1, 2], [3, 4]]], [[[5, 6], [7, 8]]]])
    assert np.array(feed["x"]).tolist() == [[1, 2], [3, 4], [5, 6], [7, 8]]


def test_readers_are_made_from_readers():
    def upto(n):
        return lambda: iter(range(n))

    once = iter("ab")
    for reader, expected in [
        (io.batch(upto(5), 2), [[0, 1], [2, 3], [4]]),
        (io.batch(upto(5), 2, drop_last=True), [[0, 1], [2, 3]]),
        (io.buffered(lambda: [None, 1, 2], 1), [None, 1, 2]),
        (io.cache(lambda: once), ["a", "b"]),
        (io.chain(upto(1), upto(2)), [0, 0, 1]),
        (io.compose(upto(1), lambda: [(7, 8)]), [(0, 7, 8)]),
        (io.compose(upto(1), upto(2), check_alignment=False), [(0, 0)]),
        (io.firstn(itertools.count, 2), [0, 1]),
        (io.map_readers(pow, upto(3), upto(3)), [1, 1, 4]),
        (io.multiprocess_reader([upto(1), lambda: "abc"]), [0, "a", "b", "c"]),
        (io.xmap_readers(str, upto(9), 3, 2), list("012345678")),
    ]:
        assert list(reader()) == list(reader()) == expected
    with pytest.raises(io.ComposeNotAligned):
        list(io.compose(upto(1), upto(2))())
    random.seed(1)
    assert list(fluid.reader.shuffle(upto(7), 4)()) == [3, 0, 2, 1, 6, 4, 5]  # As in Paddle.
