import pytest
from support import write

from runner import __version__


@pytest.fixture
def folders(cli):
    for name in ("runners", "filed", "variable", "flag"):
        source = f"""
            from runner import Runner
            class A(Runner):
                def on_go(self, a="-", b="-", c="-"): print({name!r}, a, b, c)
                def on_other(self, region=""): pass
        """
        write(cli.folder / name / "a.py", source)


def test_flags_come_before_variables_and_those_before_pyproject(cli, folders):
    settings = '[tool.runner]\nDir = "filed"\narg = {a = 1, b = 1, c = 1, region = "eu"}\n'
    (cli.folder / "pyproject.toml").write_text(settings, encoding="utf-8-sig", newline="\r\n")
    variables = {"RUNNER_DIR": "variable", "RUNNER_ARG": "b='2 2' c=2", "RUNNER_TAG": "go"}
    assert cli("run", "--tag", "go", cwd=cli.folder / "flag").out == "filed 1 1 1\n"
    assert cli("run", env=variables).out == "variable 1 2 2 2\n"
    assert cli("run", "--dir", "flag", "--arg", "c=3", env=variables).out == "flag 1 2 2 3\n"
    assert cli("run", "--handler", "A.on_other", env=variables).out == ""


def test_the_variables_of_ci_systems_change_nothing(cli, folders):
    names = "OS NAME DEBUG TEMP ARCH TOOL_CACHE WORKSPACE ENVIRONMENT TRACKING_ID PERFLOG USER HANDLER JSON"
    done = cli("run", "--tag", "go", env={f"RUNNER_{name}": "1" for name in names.split()})
    assert (done.out, done.err) == ("runners - - -\n", "")


def test_a_misspelt_variable_is_pointed_out(cli, folders):
    assert "Did you mean RUNNER_STORE?" in cli("run", "--tag", "go", env={"RUNNER_STOER": "x"}).err


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('[tool.runner]\nstoer = "x"', "unknown setting 'stoer'. Did you mean 'store'?"),
        ("[tool]\nrunner.dir = 3", "dir: expected text or a list of texts, got 3"),
        ("[tool.runner]\nworkers = 0", "workers in [tool.runner] of pyproject.toml"),
        ('[tool.runner]\ngrace = "soon"', "grace in [tool.runner] of pyproject.toml: expected a duration"),
        ('[tool.runner]\narg.regoin = "eu"', "Did you mean 'region'?"),
        ("[tool.runner]\nfail_fast = true\nfail-fast = false", "set twice"),
        ("[tool.runner]\ndir = runners", "not valid TOML: Invalid value (at line 2"),
    ],
)
def test_a_bad_setting_is_refused(cli, folders, settings, message):
    write(cli.folder / "pyproject.toml", settings)
    assert message in cli.refusal("periodic")


def test_a_bad_variable_is_named(cli, folders):
    message = cli.refusal("periodic", env={"RUNNER_TZ": "Paris"})
    assert "RUNNER_TZ" in message
    assert "Europe/Paris" in message


def test_version_help_and_completion(cli):
    assert cli("--version").out == f"runner {__version__}\n"
    assert "runner run --tag greet" in cli("--help").out
    asking = {"_RUNNER_COMPLETE": "bash_complete", "COMP_WORDS": "runner p", "COMP_CWORD": "1"}
    assert cli(env=asking).out.split() == ["plain,periodic", "plain,poke", "plain,pause"]
    asking |= {"COMP_WORDS": "runner jobs list --state f", "COMP_CWORD": "4"}
    assert cli(env=asking).out.split() == ["plain,failed"]


def test_every_command_has_examples_and_every_setting_has_an_option():
    from runner.cli import main, settings

    commands = [main.get_command(None, name) for name in main.list_commands(None)]
    commands += main.get_command(None, "jobs").commands.values()
    assert [command.name for command in commands if "Example" not in command.epilog] == []
    keys = {each.key for command in commands for each in command.params if isinstance(each, settings.Setting)}
    assert keys | {"arg"} == set(settings.SETTINGS)
