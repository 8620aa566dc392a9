"""Records what Paddle computes for the programs of tests/python/fluid/programs.

Usage: PYTHON tools/record_paddle_values.py [FAMILY...], where PYTHON is Python 3.7 with
paddlepaddle 1.8.5, protobuf 3.19 and NumPy 1.19.
"""

import importlib
import json
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests/python"))
running = importlib.import_module("fluid.running")
fluid = importlib.import_module("paddle.fluid")

for family in sys.argv[1:] or running.FAMILIES:
    entries = []
    for name, program in running.programs_of(family).items():
        results = running.results_of(program, fluid, fluid.CPUPlace())
        lines = ",\n".join(f'  "{key}": {json.dumps(results[key])}' for key in sorted(results))
        entries.append(f'"{name}": {{\n{lines}\n}}')
    (running.FOLDER / f"values/{family}.json").write_text("{\n" + ",\n".join(entries) + "\n}\n")
