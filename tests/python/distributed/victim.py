"""A job in which rank 1 comes to a bad end, after one checkpoint and before a second."""

import os
import resource
import signal
import sys

import sparsefluid as fluid
from sparsefluid import distributed

from .model import Model

fate, device = sys.argv[1:]
job = Model(fluid.CUDAPlace(0) if device == "cuda" else fluid.CPUPlace(), is_sharded=True)
job.train(range(3))
job.call(fluid.io.save_checkpoint, "run", extra="first")
if distributed.rank() == 1:
    if fate == "killed in training":
        os.kill(os.getpid(), signal.SIGKILL)
    if fate == "killed in a save":  # By the system, halfway through its first file.
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
    if fate == "raises":
        raise KeyError("the script's own mistake")
    if fate == "ends early":
        sys.exit()
job.train(range(3, 6))
job.call(fluid.io.save_checkpoint, "run", extra="second")
