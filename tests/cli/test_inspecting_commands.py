PIPELINE = """
    print("noise at import")
    class Shop(Runner):
        def __init__(self):
            print("noise in a constructor")
            self.caller.jobs.counts()
        @cron("30 2 * * *", tz="Europe/Paris")
        @then("publish", "mail")
        def collect(self): pass
        @then("mail")
        @retry(3)
        def on_publish(self, secret="hunter2"): pass
        @on("mail", "a\\nb\\x1b[31m[red]")
        def mail(self): pass
"""


def test_list_shows_chains_as_trees_and_schedules_in_words(cli):
    cli.save(PIPELINE)
    lines = cli("list").out.splitlines()
    starts = ["Shop.collect", "├─ Shop.on_publish", "│  └─ Shop.mail", "└─ Shop.mail"]
    assert all(line.startswith(start) for line, start in zip(lines[1:], starts, strict=True))
    assert "at 02:30 every day (Europe/Paris)" in lines[1]
    assert "retry 3" in lines[2]
    assert "hunter2" not in lines[2]
    assert r"a\nb\x1b[31m[red]" in lines[3]
    assert not (cli.folder / "runners/.runner").exists()


def test_json_stands_alone_on_standard_output(cli):
    cli.save(PIPELINE)
    assert cli.json("list")[0]["then"] == ["Shop.on_publish", "Shop.mail"]
    assert cli.json("check") == {"ok": True, "handlers": 3, "errors": [], "warnings": []}


def test_next_crosses_a_clock_change(cli):
    cli.save(PIPELINE)
    slots = cli.json("next", "Shop.collect", "--count", "2", "--from", "2027-03-27 12:00", "--tz", "utc")
    assert [slot["at"] for slot in slots] == ["2027-03-28T03:00:00+02:00", "2027-03-29T02:30:00+02:00"]
    assert "Sun 2027-03-28 03:00:00+02:00" in cli("next", "--from", "27 March 2027 12:00Z").out
    assert "has no schedule" in cli.refusal("next", "mail")
    assert "write year-month-day" in cli.refusal("next", "--from", "03/04/2027")


def test_check_names_every_broken_file(cli):
    cli.save("def broken(:", "a.py")
    cli.save("import not_installed", "b.py")
    report = cli("check", code=2).out
    assert "runners/a.py:2: SyntaxError" in report
    assert "runners/b.py:2: ModuleNotFoundError" in report


def test_check_finds_faults_and_warns(cli):
    cli.save("""
        class Shop(Runner):
            @periodic(60)
            def a(self, size: int): pass
            @periodic(60)
            def b(self): pass
            def on_error(self): pass
    """)
    report = cli("check", code=1).out
    assert "Shop.a needs the argument 'size'" in report
    assert "Shop.a, Shop.b take turns" in report
    assert "mark it @on_failure" in report
    assert "not a valid integer" in cli("check", "--arg", "size=big", code=1).out
    assert "0 errors, 2 warnings" in cli("check", "--arg", "size=1").out
    cli("check", "--arg", "size=1", "--strict", code=1)


def test_check_refuses_a_cycle_and_a_value_that_two_types_would_share(cli):
    cli.save("class A(Runner):\n @then('a')\n def on_a(self): pass")
    assert cli("check", code=1).out.count("makes a cycle") == 1
    cli.save("class A(Runner):\n def on_a(self, n: int): pass\n def on_b(self, n: str): pass")
    assert "declare different types for 'n'" in cli("check", "--arg", "n=1", code=1).out


def test_init_writes_a_starter_that_works_and_overwrites_nothing(cli):
    cli("init")
    assert cli("run", "--tag", "greet").out == "hello, world\n"
    cli("check", "--strict")
    assert [handler["thread"] for handler in cli.json("list") if handler["when"]] == [True]
    starter = cli.folder / "runners/hello.py"
    starter.write_text("# mine")
    assert "exists already" in cli.refusal("init")
    assert starter.read_text() == "# mine"
