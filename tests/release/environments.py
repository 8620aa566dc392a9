"""Commands, and Pythons of their own to run them in."""

import subprocess
import sys


def run(*command, status=0, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == status, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stderr if status else result.stdout


def new_python(folder, *requirements, base=sys.executable, **options):
    run(base, "-m", "venv", folder / "venv")
    run(folder / "venv/bin/pip", "install", "--no-compile", *requirements, **options)
    return folder / "venv/bin/python"
