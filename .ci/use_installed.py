"""Uses the installed package, with none of its extras, from a folder that holds the examples."""

import importlib.resources
import re
import signal
import subprocess
import sys
from pathlib import Path

RUNNER = Path(sys.executable).with_name("runner")
SLOW = """\
import time
from runner import Runner, periodic

class Slow(Runner):
    @periodic(2)
    def work(self, ctx):
        # In one write, since other handlers print from their threads.
        print(f"began {ctx.scheduled_at.timestamp()} {time.time()};", flush=True)
        time.sleep(1)
        print("finished", flush=True)
"""

package = importlib.resources.files("runner")
assert Path(str(package)).is_relative_to(sys.prefix), f"{package} is not the installed copy"
assert (package / "py.typed").is_file()
assert list((package / "web" / "templates").iterdir())

greeting = subprocess.check_output([RUNNER, "run", "--dir", "runners_example", "--tag", "greet"], text=True)
assert "hello" in greeting.lower(), greeting

Path("runners_example", "slow.py").write_text(SLOW)
signal.alarm(60)
with subprocess.Popen(
    [RUNNER, "periodic", "--dir", "runners_example"], stdout=subprocess.PIPE, text=True
) as daemon:
    try:
        found = next(filter(None, (re.search(r"began (\S+) (\S+);", line) for line in daemon.stdout)))
        slot, began = map(float, found.groups())
    finally:
        daemon.terminate()
    assert slot % 2 == 0 and slot <= began, (slot, began)
    assert "finished" in daemon.stdout.read()
assert daemon.returncode == 0, daemon.returncode
