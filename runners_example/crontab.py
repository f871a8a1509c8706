"""A crontab, ported. Each line gains a timeout and a history, and a failure raises an alert.

    30 2 * * *    tar -czf backups/reports.tar.gz reports
    */10 * * * *  df -P . > backups/disk.txt

To run one now: runner run --dir runners_example --handler Crontab.backup
"""

from _data import DATA, folder

from runner import Context, Runner, cron, on_failure, thread, timeout


class Crontab(Runner):
    @cron("30 2 * * *", catch_up="12h")  # if the machine was off at 02:30, late is better than never
    @thread
    @timeout("1h")
    def backup(self, ctx: Context) -> None:
        ctx.sh(["tar", "-czf", folder("backups") / "reports.tar.gz", folder("reports").name], cwd=DATA)

    @cron("*/10 * * * *")
    @thread
    @timeout("1m")
    def disk_report(self, ctx: Context) -> None:
        ctx.sh("df -P . > disk.txt", cwd=folder("backups"))

    @on_failure
    def alert(self, error: BaseException, handler: str) -> None:
        """Hears of every runner's failures. A real one would send mail or page someone."""
        with (folder("alerts") / "alerts.log").open("a", encoding="utf-8") as file:
            print(f"{handler}: {error!r}", file=file)
