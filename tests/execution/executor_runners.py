"""Runners that an executor's workers can import."""

import asyncio
import os
import uuid
from pathlib import Path

from runner import Runner, process, resource, retry, then, thread, timeout


@thread
@process
class Crunch(Runner):
    def __init__(self, factor=2):
        self.factor = factor

    @resource
    def table(self):
        yield uuid.uuid4().hex

    def on_scale(self, number):
        return number * self.factor

    async def on_where(self, table):
        await asyncio.sleep(0.01)
        return [os.getpid(), table]

    def on_random(self):
        return uuid.uuid4().hex

    def on_fail(self):
        raise KeyError("lost")

    @retry(2, delay=0)
    @then("finish")
    def on_flaky(self, ctx):
        if ctx.attempt < 3:
            raise OSError
        return {"attempts": ctx.attempt}

    def on_finish(self, attempts):
        return attempts * self.factor

    @retry(1, delay=0)
    def on_die(self, ctx):
        if ctx.attempt == 1:
            os._exit(1)
        return ctx.attempt

    @retry(1, delay=0)
    @timeout("1s")
    def on_slow(self, folder, ctx):
        if ctx.attempt == 1:
            ctx.sleep("1m")
            Path(folder, "first ended").touch()
        return Path(folder, "first ended").exists()

    @timeout("0.05s")
    def on_touch(self, path):
        Path(path).touch()
