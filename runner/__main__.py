"""`python -m runner`."""

import os
import sys

if __name__ == "__main__":
    # `-m` puts the working directory first, where a runner file called json.py would shadow the real one.
    if sys.path[0] == os.getcwd():
        sys.path.append(sys.path.pop(0))

    from runner.cli import main

    main(prog_name="runner")
