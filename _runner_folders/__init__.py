"""The parent of every folder that `runner` loads: `runners/shop.py` is `_runner_folders.runners.shop`.

It is a real package so that a new process, such as a child of a process pool, can import those modules by
name. It stands outside `runner` so that a file's `logging.getLogger(__name__)` is no child of ours.
"""

from runner.declaring.folder_imports import install_finder

install_finder()
