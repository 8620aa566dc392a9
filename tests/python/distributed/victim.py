"""A job in which rank 1 comes to a bad end, after one checkpoint and before a second."""

import os
import signal
import sys

import safetensors.numpy

import sparsefluid as fluid
from sparsefluid import distributed

from .model import Model


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


fate, device = sys.argv[1:]
job = Model(fluid.CUDAPlace(0) if device == "cuda" else fluid.CPUPlace(), is_divided=True)
job.train(range(3))
job.call(fluid.io.save_checkpoint, "run", extra="first")
if distributed.rank() == 1:
    if fate == "killed in training":
        die()
    if fate == "killed in a save":
        safetensors.numpy.save_file = die
    if fate == "raises":
        raise KeyError("the script's own mistake")
    if fate == "ends early":
        sys.exit()
job.train(range(3, 6))
job.call(fluid.io.save_checkpoint, "run", extra="second")
