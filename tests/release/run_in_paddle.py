"""Runs the inference models in a folder's subfolders, in a Python that has Paddle.

Each has its feeds in `feeds.pickle`, as (array, offsets) pairs by name. It gets `results.pickle`,
with the same of its targets, or else `error.txt`.
"""

import os
import pickle
import sys
from pathlib import Path

import numpy as np
import paddle


def run(folder):
    executor = paddle.static.Executor(paddle.CPUPlace())
    program = paddle.static.deserialize_program((folder / "__model__").read_bytes())
    stored = [var for var in program.list_vars() if (folder / var.name).exists()]
    if stored:
        paddle.static.load_vars(executor, str(folder), program, vars=stored)
    for var in stored:
        if var.type == paddle.base.core.VarDesc.VarType.SELECTED_ROWS:
            paddle.static.global_scope().find_var(var.name).get_selected_rows().sync_index()

    feed = {}
    for name, (values, offsets) in pickle.loads((folder / "feeds.pickle").read_bytes()).items():
        feed[name] = paddle.base.LoDTensor()
        feed[name].set(values, paddle.CPUPlace())
        feed[name].set_lod(offsets)
    targets = [op.input("X")[0] for op in program.global_block().ops if op.type == "fetch"]
    results = executor.run(program, feed, targets, return_numpy=False)
    return [(np.array(result), result.lod()) for result in results]


paddle.enable_static()
for folder in Path(sys.argv[1]).iterdir():
    if os.fork() == 0:  # Paddle crashes on some inputs.
        try:
            (folder / "results.pickle").write_bytes(pickle.dumps(run(folder)))
        except Exception as error:
            (folder / "error.txt").write_text(str(error))
        os._exit(0)
    if status := os.wait()[1]:
        (folder / "error.txt").write_text(f"crashed with status {status}")
