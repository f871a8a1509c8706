"""The commands that `ctx.sh` runs. Start reading at `command.py`."""
