"""Runs an exported program in ONNX Runtime."""

import onnx
import onnxruntime

from values import Dense


def session_of(path):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(path, options)


def run_onnx(path, feeds, targets):
    """Takes and returns `Dense` values."""
    session, inputs = session_of(path), {}
    for name, value in feeds.items():
        inputs[name] = value.values
        for level, offsets in enumerate(value.lod):
            inputs[f"{name}.offsets" + (f".{level}" if len(value.lod) > 1 else "")] = offsets
    names = [output.name for output in session.get_outputs()]
    found = dict(zip(names, session.run(None, inputs), strict=True))
    return [
        Dense(
            found[it], [found[name].tolist() for name in names if name.startswith(f"{it}.offsets")]
        )
        for it in targets
    ]
