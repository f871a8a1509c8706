"""From a crontab's text to the text of a runner file. Nothing here reads the machine or runs a command."""

from runner.crontab.reading import Crontab, Note, read_crontab
from runner.crontab.writing import runner_source

__all__ = ["Crontab", "Note", "read_crontab", "runner_source"]
