"""Which shell runs a string, and what makes a pipeline fail."""

from __future__ import annotations

import shlex
import shutil
from collections.abc import Iterable
from contextlib import suppress
from functools import cache

#: What a shell reports for a process that SIGPIPE ended.
SIGPIPE_CODE = 141

# `pipefail` counts a stage that SIGPIPE ended, as `yes` in `yes | head -1`, and bash cannot be told not to.
# So an ERR trap works out the pipeline's code without such stages, and an EXIT trap exits with that code if
# no other command has run since. A DEBUG trap counts those commands; the trap that asks is itself one.
# The ERR trap runs again for a function that ended with the pipeline, and lifts `set -e` for one step.
# Bash runs no ERR trap for a pipeline that `&&` or `if` tests. That is as well: what follows `&&`
# has been skipped, so the line must not pass for a success.
_FORGIVE_SIGPIPE = """
    _runner_failed() {
        local status=$1 steps=$2;
        shift 2;
        (( status == 141 && ($# > 1 || (steps <= 1 && ${#FUNCNAME[@]} < _runner_depth)) )) || return 0;
        if (( $# > 1 )); then
            _runner_code=0;
            while (( $# )); do
                (( $1 == 0 || ($1 == 141 && $# > 1) )) || _runner_code=$1;
                shift;
            done;
        fi;
        [[ $(trap -p EXIT) != "" && $(trap -p EXIT) != *_runner_code* ]] ||
            trap 'exit $(( $? == 141 && _runner_steps <= 1 ? _runner_code : $? ))' EXIT;
        trap '_runner_step "$_"' DEBUG;
        [[ $_runner_code != 0 || $- != *e* ]] || { set +e; _runner_lifted=1; };
        _runner_depth=${#FUNCNAME[@]} _runner_steps=0;
    };
    _runner_step() {
        (( _runner_steps++ || ! _runner_lifted )) || { _runner_lifted=0; set -e; };
    };
    _runner_steps=2 _runner_depth=0 _runner_lifted=0;
    set -ET;
    trap '_runner_failed $? $_runner_steps "${PIPESTATUS[@]}"' ERR;
"""


def in_default_shell(line: str) -> list[str]:
    """The arguments that run a string: in bash under `pipefail`, or in `/bin/sh` where there is no bash."""
    if (bash := _bash()) is None:
        return ["/bin/sh", "-c", line]
    # On one line, so that the line numbers in bash's messages are the user's.
    traps = " ".join(_FORGIVE_SIGPIPE.split()) if "|" in line else ""
    return [bash, "-o", "pipefail", "-c", f"{traps} {line}", "bash"]


def shell_that_keeps(variables: Iterable[str]) -> list[str]:
    """The quickest shell that hands all these on. Debian's `/bin/sh` drops names such as `app.port`."""
    if all(name.isascii() and name.isidentifier() for name in variables) or (bash := _bash()) is None:
        return ["/bin/sh"]
    return [bash, "-p"]  # reads no start-up file


def describe_line(line: str) -> str:
    """By the first word that sets no variable."""
    reader = shlex.shlex(line, posix=True, punctuation_chars=True)
    reader.whitespace_split = True
    words = []
    with suppress(ValueError):  # an open quote, which the shell will report
        for word in reader:
            words.append(word)
    is_compound = "\n" in line.strip() or not {";", "&&", "||", "|", "&"}.isdisjoint(words)
    program = next((word for word in words if "=" not in word), "")
    return f"{'shell line that starts' if is_compound else 'command'} {program!r}"


@cache
def _bash() -> str | None:
    return shutil.which("bash") or shutil.which("/bin/bash")
