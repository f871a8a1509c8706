"""Which files in a folder have a new version that has stopped changing.

    watcher = Watcher("src", Selection(["*.py"], [".*"], recursive=True), settle=0.15, wake=wake, warn=warn)
    watcher.start(watcher.versions())  # what is there now is no news
    while True:
        wait = watcher.step(time.monotonic())
        while change := watcher.take():
            ...
            watcher.release(change.name)
        sleep_until_woken(wait)

| file | says |
| --- | --- |
| `watcher.py` | when a file is ready |
| `hints.py` | which files to look at: by events, and by reading the whole folder now and then |
| `folder.py` | which files are there, and their versions |
| `observers.py` | what the system reports, through one watchdog observer for each folder |
| `writers.py` | who still has a file open for writing |
"""

from runner.watching.folder import Selection
from runner.watching.watcher import Change, Watcher

__all__ = ["Change", "Selection", "Watcher"]
