"""What is fetched, fusion and threads change no bit of what a program learns or serves."""

import itertools

from random_programs import FETCHES, RandomModel


def test_every_way_to_run_learns_the_same_bits(place, program_seed, set_flag):
    model = RandomModel(program_seed)

    def learnt(fetches, fuse, threads):
        set_flag("fuse", fuse)
        set_flag("threads", threads)
        return {name: values.tobytes() for name, values in model.learn(place, fetches).items()}

    expected = learnt("everything", False, 1)
    for way in itertools.product(FETCHES, [False, True], [1, 3]):
        assert learnt(*way) == expected, way


def test_serving_gives_the_bits_of_running(program_seed):
    RandomModel(program_seed).assert_serving_gives_the_bits_of_running()
