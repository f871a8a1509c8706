"""What a folder defines can be pickled for another process."""

import pytest
from support import write

POOLS = """
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor
    from runner import Runner, process
    from _maths import Square

    def square(n):
        return Square(n * n)

    class Sums(Runner):
        def on_map(self, how):
            context = multiprocessing.get_context(how)
            with context.Pool(1) as pool, ProcessPoolExecutor(1, context) as executor:
                squares = [*pool.map_async(square, [2]).get(20), *executor.map(square, [3])]
            assert {type(each) for each in squares} == {Square}
            print([each.area for each in squares])

        @process
        def on_nested(self, how):
            self.on_map(how)
"""
MATHS = "import typing\nclass Square(typing.NamedTuple):\n  area: int"


@pytest.fixture(autouse=True)
def folder(tmp_path):
    write(tmp_path / "my.jobs/sums.v2.py", POOLS)
    write(tmp_path / "my.jobs/_maths.py", MATHS)


@pytest.mark.parametrize(("tag", "how"), [("map", "spawn"), ("map", "forkserver"), ("nested", "spawn")])
def test_a_pool_under_the_command(python, tag, how):
    program = python("-m", "runner", "run", "--dir", "my.jobs", "--tag", tag, "--arg", f"how={how}")
    assert (program.wait(), program.out) == (0, "[4, 9]\n"), program.err


@pytest.mark.parametrize("how", ["spawn", "forkserver"])
def test_a_pool_after_each_load_of_folders_that_share_a_name(script, tmp_path, how):
    write(tmp_path / "other/my.jobs/sums.v2.py", POOLS.replace("n * n", "-n"))
    write(tmp_path / "other/my.jobs/_maths.py", MATHS)
    program = script(f"""
        if __name__ == "__main__":
            from runner import Caller, load_dir

            for folder in ("my.jobs", "other/my.jobs", "my.jobs"):
                Caller(*load_dir(folder)).run("map", how={how!r})
    """)
    assert (program.wait(), program.out) == (0, "[4, 9]\n[-2, -3]\n[4, 9]\n"), program.err


def test_a_later_process_reads_a_pickle_even_if_the_project_has_moved(script, tmp_path):
    start = "import pathlib, pickle, runner\nfile = pathlib.Path('kept')\n"
    writer = script(start + "file.write_bytes(pickle.dumps(runner.load_dir('my.jobs')[0]()))")
    assert writer.wait() == 0, writer.err
    (tmp_path / "release").mkdir()
    (tmp_path / "my.jobs").rename(tmp_path / "release/my.jobs")
    reader = script(
        start + "runner.load_dir('release')\n[Sums] = runner.load_dir('release/my.jobs')\n"
        "print(type(pickle.loads(file.read_bytes())) is Sums)"
    )
    assert (reader.wait(), reader.out) == (0, "True\n"), reader.err
