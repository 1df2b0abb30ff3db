"""The `belay` command of the wheel, and `python -m belay_ccl`: becomes the bundled tool."""

import os
import signal
import sys
from typing import NoReturn

from ._paths import tool_path


def main() -> NoReturn:
    # Python ignores these, which the tool and its ranks would inherit.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    tool = str(tool_path())
    os.execv(tool, [tool, *sys.argv[1:]])


if __name__ == "__main__":
    main()
