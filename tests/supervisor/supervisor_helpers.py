import signal

from support import wait_until

#: For runner files. One write to a line, so that the lines of several processes never mix.
SAY = (
    "import os, sys, time; say = lambda *words: sys.stdout.write(' '.join(map(str, words)) + '\\n') and None"
)


def ticker(word, name="Shop", imports=""):
    return f"""
        {SAY}
        {imports}
        class {name}(Runner):
            @periodic("50ms")
            @thread
            def tick(self): say({word})
    """


def reloaded(daemon):
    daemon.signal(signal.SIGHUP)
    daemon.expect("Reloaded")


def said(program, word):
    """What followed the word, on each line of standard output that starts with it."""
    return [line.split()[1:] for line in program.out.splitlines() if line.split()[:1] == [word]]


def pids(program, word, count):
    """Wait until the word has been said with that many process ids, and give them in order."""

    def found():
        return list(dict.fromkeys(int(words[0]) for words in said(program, word)))

    wait_until(lambda: len(found()) >= count, f"{count} processes to say {word!r}")
    return found()


def says_again(program, word, times=1):
    seen = len(said(program, word))
    wait_until(lambda: len(said(program, word)) >= seen + times, f"{word!r} to be said again")
