import os
import subprocess
import sys
from pathlib import Path

import runner


def test_decorators_keep_signatures_and_misuse_is_caught(tmp_path):
    sample = Path(__file__).with_name("typed_sample.py")
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", sample],
        cwd=tmp_path,
        env=os.environ | {"MYPYPATH": str(Path(runner.__file__).parent.parent)},
        capture_output=True,
        text=True,
    )
    assert checked.returncode == 0, checked.stdout + checked.stderr
