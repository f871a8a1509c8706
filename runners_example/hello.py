"""A tag and a schedule.

runner run --dir runners_example --tag greet --arg name=Ada
runner periodic --dir runners_example
"""

from runner import Context, Runner, periodic, thread


class Hello(Runner):
    def on_greet(self, name: str = "world") -> None:
        print(f"hello, {name}")

    @periodic("2s")  # on the clock's even seconds, whenever the daemon started
    @thread
    def heartbeat(self, ctx: Context) -> None:
        print(f"heartbeat {ctx.scheduled_at:%H:%M:%S}" if ctx.scheduled_at else "heartbeat")
