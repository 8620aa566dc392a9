import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def test_the_operator_reference_is_current():
    generated = subprocess.check_output([sys.executable, ROOT / "tools/write_op_reference.py"])
    assert (ROOT / "docs/operators.md").read_bytes() == generated


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        *(
            f"docs/{page}.md"
            for page in ("distributed", "python", "saving", "tables", "trainer", "training")
        ),
    ],
)
def test_a_pages_code_prints_what_its_comments_say(page, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))
    exec(code, {})
    promised = re.findall(r"^print\(.*\)  # (.*)$", code, re.MULTILINE)
    assert promised
    assert capsys.readouterr().out.splitlines() == promised
