"""What a host of plug-ins uses, `first`, `each` and `load_entry_points`, and hints for those who deploy."""

import sys

import pytest
from support import write

from runner import Caller, LoadError, Runner, first_run, load_dir, load_entry_points, on, thread
from runner.declaring.checks import warnings


class Formats(Runner):
    def __init__(self):
        self.asked = []

    @on("open")
    def text(self, path):
        self.asked.append("text")

    @on("open")
    @thread
    def table(self, path):
        return {"a.csv": 0}[path]

    @on("open")
    async def anything(self, path):
        self.asked.append("anything")
        return "bytes"

    @on("open")
    def quitter(self):
        sys.exit(3)

    @on("open")
    def needy(self, mode): ...


def test_first_gives_the_first_result_that_is_not_none_and_runs_no_more():
    formats = Formats()
    with Caller(formats) as caller:
        assert (caller.first("open", path="a.csv"), caller.first("unknown")) == (0, None)
        with pytest.raises(KeyError):
            caller.first("open", path="b")
    assert formats.asked == ["text", "text"]


def test_each_runs_one_at_a_step_and_no_fault_stops_another():
    formats = Formats()
    with Caller(formats) as caller:
        replies = caller.each("open", path="b")
        assert (next(replies).handler.name, formats.asked) == ("Formats.text", ["text"])
        assert [(result, type(error).__name__) for _, result, error in replies] == [
            (None, "KeyError"),
            ("bytes", "NoneType"),
            (None, "SystemExit"),
            (None, "MissingArgumentError"),
        ]


def test_entry_points_give_classes_instances_and_modules_and_a_broken_one_is_named(tmp_path, monkeypatch):
    write(
        tmp_path / "acme_plug.py",
        "from runner import Runner\nclass A(Runner): ...\nclass B(Runner): ...\nb = B()",
    )
    write(tmp_path / "acme-1.dist-info/METADATA", "Name: acme\nVersion: 1\n")
    points = "c = acme_plug\nb = acme_plug:b\na = acme_plug:A\nd = acme_gone\ne = os:sep"
    write(tmp_path / "acme-1.dist-info/entry_points.txt", f"[host.plugins]\n{points}\n")
    monkeypatch.syspath_prepend(tmp_path)
    errors = []
    found = load_entry_points("host.plugins", on_error=errors.append)
    module = sys.modules.pop("acme_plug")
    assert found == [module.A, module.b, module.B]
    assert "e = os:sep of acme: its value: expected a Runner subclass" in str(errors[1])
    with pytest.raises(LoadError, match="d = acme_gone of acme: ModuleNotFoundError"):
        load_entry_points("host.plugins")
    del sys.modules["acme_plug"]
    assert load_entry_points("host.nothing") == []


@pytest.mark.parametrize("under_pipx", [True, False])
def test_a_missing_package_under_pipx_names_pipx_inject(tmp_path, monkeypatch, under_pipx):
    write(tmp_path / "runners/a.py", "import acme_gone")
    write(tmp_path / "venvs/runner" / ("pipx_metadata.json" if under_pipx else "pyvenv.cfg"), "{}")
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "venvs/runner"))
    with pytest.raises(LoadError, match="acme_gone") as raised:
        load_dir(tmp_path / "runners")
    assert ("`pipx inject runner PACKAGE`" in str(raised.value)) is under_pipx


def test_check_warns_of_a_job_that_relies_on_first_run():
    class Shop(Runner):
        db = None
        count = 0

        @first_run
        def connect(self):
            self.db, self.count = object(), 1

        def query(self):
            return self.db

        def on_ship(self):
            return self.query()

        def on_count(self):
            return self.count

    (warning,) = warnings(Caller(Shop).registry)
    assert warning.startswith("Shop.on_ship can run as a job, and `self.db` is set by Shop.connect")
